#include "remote/file_uploader.h"

#include <algorithm>

#include "remote/ledger.h"
#include "store/blocks/chain_policy.h"

namespace ckptfs::remote {
namespace {

// Large enough to hide a request's latency, and small enough to send again after a failure.
constexpr uint64_t kDataObjectTarget = 16 * kMiB;
constexpr size_t kRecentFileRecords = 12;
constexpr int kUploadAttempts = 3;
constexpr int kDeepestUploadedExtra = 3;

// Here, collection shortens chains as old tags go. The remote keeps its old links, so without this
// test its chains would grow with every save.
bool can_carry(Chain remote_chain, ChainView own, size_t own_links) {
  if (own_links == own.size() || remote_chain.size() <= own_links) return true;
  remote_chain.insert(remote_chain.end(), own.begin() + static_cast<ptrdiff_t>(own_links),
                      own.end());
  return is_affordable(remote_chain);
}

}  // namespace

class FileUploader::RecordBuilder {
 public:
  RecordBuilder(FileUploader& uploader, const Manifest& manifest)
      : uploader_(uploader), core_(uploader.core_), record_{manifest} {}

  Digest run(const Heartbeat& heartbeat) {
    for (auto* ids : {&record_.manifest.blocks, &record_.manifest.layout_blocks}) {
      for (BlockId& id : *ids) {
        id = node_for(id, 0);
        heartbeat(record_.node(id).size);
      }
    }
    send_open_object();
    Bytes bytes = record_.serialize();
    // What cannot be read back must not count as pushed.
    FileRecord parsed = FileRecord::parse(bytes);
    const Digest name = uploader_.queue_.send(Shelf::files, std::move(bytes));
    uploader_.records_.get(name, [&] { return std::move(parsed); });
    if (!core_.options.read_only) {
      core_.index.write([&](Db& db) {
        ledger::note_twins(db, uploader_.remote_.id(), name, record_, node_by_block_);
      });
    }
    return name;
  }

 private:
  BlockId node_for(BlockId block, int depth) {
    if (node_by_block_.contains(block)) return node_by_block_[block];
    if (depth > kDeepestUploadedExtra) fail_damaged("block {} depends on itself", block);
    const Chain chain = block_table::chain(*core_.index.read(), block);
    size_t there = chain.size();
    BlockId node = 0;
    while (there > 0 && (node = node_already_there(chain, there)) == 0) --there;
    for (const BlockRecord& link : ChainView(chain).subspan(there)) {
      const BlockId extra = link.extra != 0 ? node_for(link.extra, depth + 1) : 0;
      node = node_by_block_[link.id] = add_payload(link, node, extra);
    }
    return node;
  }

  // A node for the first `links` of the chain that the rest can follow, or 0.
  BlockId node_already_there(const Chain& chain, size_t links) {
    const BlockRecord& link = chain[links - 1];
    if (const auto known = node_by_block_.find(link.id); known != node_by_block_.end()) {
      return can_carry(record_.chain(known->second), chain, links) ? known->second : 0;
    }
    const auto twin = ledger::twin_of(*core_.index.read(), uploader_.remote_.id(), link.id);
    const auto other = twin ? uploader_.known_record(twin->file) : nullptr;
    if (!other || twin->node > other->nodes.size() || other->node(twin->node).hash != link.hash ||
        !has_all_data(*other, twin->node) || !can_carry(other->chain(twin->node), chain, links)) {
      return 0;
    }
    const BlockId node = copy_node(*other, twin->node);
    // Older links are found through this record from now on, which outlives the older ones.
    for (const BlockRecord& copied : record_.chain(node)) {
      const auto own = std::ranges::find(chain, copied.hash, &BlockRecord::hash);
      if (own != chain.end()) node_by_block_.emplace(own->id, copied.id);
    }
    return node;
  }

  bool has_all_data(const FileRecord& other, BlockId id) const {
    if (id == 0) return true;
    const BlockRecord& node = other.node(id);
    return uploader_.queue_.has(other.objects[node.pack]) && has_all_data(other, node.base) &&
           has_all_data(other, node.extra);
  }

  BlockId copy_node(const FileRecord& other, BlockId id) {
    if (id == 0) return 0;
    BlockRecord node = other.node(id);
    const DataObject& object = other.objects[node.pack];
    BlockId& copy = copied_nodes_[{object.name, node.offset, node.hash}];
    if (copy != 0) return copy;
    node.base = copy_node(other, node.base);
    node.extra = copy_node(other, node.extra);
    const auto [known, is_new] = copied_objects_.emplace(object.name, record_.objects.size());
    if (is_new) record_.objects.push_back(object);
    node.pack = known->second;
    return copy = add_node(node);
  }

  BlockId add_payload(BlockRecord link, BlockId base, BlockId extra) {
    const Buffer payload = core_.packs.payload(link);
    if (!open_object_) {
      open_object_ = record_.objects.size();
      record_.objects.emplace_back();
    }
    link.base = base;
    link.extra = extra;
    link.pack = *open_object_;
    link.offset = open_bytes_.size();
    open_bytes_.insert(open_bytes_.end(), payload.data(), payload.data() + payload.size());
    if (open_bytes_.size() >= kDataObjectTarget) send_open_object();
    return add_node(link);
  }

  BlockId add_node(BlockRecord node) {
    node.id = record_.nodes.size() + 1;
    record_.nodes.push_back(node);
    return node.id;
  }

  void send_open_object() {
    if (!open_object_) return;
    DataObject& object = record_.objects[*open_object_];
    open_object_.reset();
    object.size = open_bytes_.size();
    object.name = uploader_.queue_.send(Shelf::data, std::exchange(open_bytes_, {}));
  }

  FileUploader& uploader_;
  Core& core_;
  FileRecord record_;
  std::map<BlockId, BlockId> node_by_block_;
  std::map<std::tuple<Digest, uint64_t, uint64_t>, BlockId> copied_nodes_;
  std::map<Digest, size_t> copied_objects_;
  std::optional<size_t> open_object_;
  Bytes open_bytes_;
};

FileUploader::FileUploader(Core& core, Remote& remote, UploadQueue& queue)
    : core_(core), remote_(remote), queue_(queue), records_(kRecentFileRecords) {}

std::shared_ptr<const FileRecord> FileUploader::known_record(const Digest& file) {
  if (!queue_.has_file(file)) return nullptr;
  try {
    return records_.get(file, [&] { return remote_.file_record(file); });
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
    queue_.distrust_file(file);
    return nullptr;
  }
}

bool FileUploader::is_whole(const Digest& file) {
  const auto record = known_record(file);
  return record && std::ranges::all_of(record->objects, [&](const DataObject& object) {
           return queue_.has(object);
         });
}

Digest FileUploader::upload(const Manifest& manifest, const Heartbeat& heartbeat) {
  for (int attempt = 1;; ++attempt) {
    try {
      return RecordBuilder(*this, manifest).run(heartbeat);
    } catch (const Error& error) {
      // Collection may have moved a block between finding it and reading it.
      if (!error.is_damage() || attempt == kUploadAttempts) throw;
    }
  }
}

}  // namespace ckptfs::remote
