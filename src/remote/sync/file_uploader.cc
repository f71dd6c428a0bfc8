#include "remote/sync/file_uploader.h"

#include <algorithm>

#include "checkpoint/roles.h"
#include "store/blocks/chain.h"

namespace ckptfs::remote {
namespace {

// Collection frees only whole objects, so files that are worth freeing get their own. Smaller ones
// share with those of their tag, and tiny ones with all that is pushed together.
constexpr uint64_t kSmallestUnshared = kMiB;
constexpr uint64_t kLargestTiny = 32 * kKiB;
// A reader fetches all the records in an object to get one.
constexpr uint64_t kRecordObjectTarget = 64 * kKiB;
constexpr uint64_t kLargestUnhinted = 4 * kKiB;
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

void list_remote_blocks(const FileRef& file, const FileRecord& record,
                        const std::map<BlockId, BlockId>& node_by_block,
                        std::vector<RemoteBlock>& found) {
  for (const auto& [block, id] : node_by_block) {
    if (block == 0 || id == 0) continue;
    const BlockRecord& node = record.node(id);
    found.push_back({block, node.hash, file.serialize(), id, record.place_of(node)});
  }
}

}  // namespace

Digest digest_of_bytes(const FileView& file, const Heartbeat& heartbeat) {
  Digester digester;
  ReadAhead ahead;
  for (uint64_t offset = 0; offset < file.size(); offset += kMiB) {
    for (const Slice& slice : file.read_slices(offset, kMiB, &ahead)) digester.add(slice.bytes);
    heartbeat(std::min(kMiB, file.size() - offset));
  }
  return digester.finish();
}

void note_local_copy(Store& store, Remote& remote, const FileRef& file, const Manifest& own) {
  const FileRecord record = remote.file_record(file);
  std::map<BlockId, BlockId> nodes;
  for (const auto ids : {&Manifest::blocks, &Manifest::layout_blocks}) {
    const size_t count = std::min((own.*ids).size(), (record.manifest.*ids).size());
    for (size_t i = 0; i < count; ++i) nodes.emplace((own.*ids)[i], (record.manifest.*ids)[i]);
  }
  std::vector<RemoteBlock> blocks;
  list_remote_blocks(file, record, nodes, blocks);
  store.note_remote_blocks(remote.url_key(), blocks);
}

class FileUploader::RecordBuilder {
 public:
  RecordBuilder(FileUploader& uploader, const Manifest& manifest, const formats::Layout& layout)
      : uploader_(uploader), store_(uploader.store_), layout_(layout), record_{manifest} {}

  Draft run(const Heartbeat& heartbeat) {
    for (auto* ids : {&record_.manifest.blocks, &record_.manifest.layout_blocks}) {
      for (size_t block = 0; block < ids->size(); ++block) {
        BlockId& id = (*ids)[block];
        if (id == 0) continue;  // a hole
        const BlockMap& map = record_.manifest.map;
        stream_ = ids == &record_.manifest.blocks ? map.describe(block).stream : map.filler();
        id = node_for(id, 0);
        heartbeat(record_.node(id).size);
      }
    }
    record_.serialize();  // It may be too large.
    return {std::move(record_), std::move(node_by_block_)};
  }

 private:
  BlockId node_for(BlockId block, int depth) {
    if (node_by_block_.contains(block)) return node_by_block_[block];
    if (depth > kDeepestUploadedExtra) fail_damaged("block {} depends on itself", block);
    const Chain chain = store_.read().chain(block);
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
    if (const auto found = uploader_.draft_with_block_.find(link.id);
        found != uploader_.draft_with_block_.end()) {
      const Draft& draft = uploader_.drafts_[found->second];
      return take_over(draft.record, draft.node_by_block.at(link.id), chain, links);
    }
    const auto hint = store_.read().remote_block(uploader_.remote_.url_key(), link.id);
    const auto other = hint ? uploader_.known_record(FileRef::parse(hint->file)) : nullptr;
    const bool is_usable = other && hint->node <= other->nodes.size() &&
                           other->node(hint->node).hash == link.hash &&
                           has_all_data(*other, hint->node);
    return is_usable ? take_over(*other, hint->node, chain, links) : 0;
  }

  BlockId take_over(const FileRecord& other, BlockId id, const Chain& chain, size_t links) {
    // Kept weights have stopped being casts, so that collection can free their masters.
    const bool was_cast = other.node(id).coding == codec::Coding::cast &&
                          chain[links - 1].coding != codec::Coding::cast;
    if (was_cast || !can_carry(other.chain(id), chain, links)) return 0;
    const BlockId node = copy_node(other, id);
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
    return uploader_.is_there_.at(other.objects[node.pack].name) &&
           has_all_data(other, node.base) && has_all_data(other, node.extra);
  }

  size_t position_of(const DataObject& object) {
    const auto [known, is_new] = positions_.emplace(object.name, record_.objects.size());
    if (is_new) record_.objects.push_back(object);
    return known->second;
  }

  BlockId copy_node(const FileRecord& other, BlockId id) {
    if (id == 0) return 0;
    BlockRecord node = other.node(id);
    const DataObject& object = other.objects[node.pack];
    BlockId& copy = copied_nodes_[{object.name, node.offset, node.hash}];
    if (copy != 0) return copy;
    node.base = copy_node(other, node.base);
    node.extra = copy_node(other, node.extra);
    node.pack = position_of(object);
    return copy = add_node(node);
  }

  // Later saves build on a file's weights and headers for long, and hardly on its moments. In one
  // object, the first would keep the last from being freed.
  OpenObject& object_for(uint64_t payload_size) {
    const uint64_t size = record_.manifest.map.file_size();
    if (size <= kLargestTiny) return uploader_.tiny_;
    if (size < kSmallestUnshared || layout_.regions.empty()) return uploader_.current_;
    if (stream_ >= layout_.regions.size())
      return payload_size <= kLargestTiny ? uploader_.tiny_ : uploader_.current_;
    const checkpoint::Role role = checkpoint::role_of_tensor("", layout_.regions[stream_].name);
    return role == checkpoint::Role::optimizer ? uploader_.moments_ : uploader_.current_;
  }

  BlockId add_payload(BlockRecord link, BlockId base, BlockId extra) {
    const Buffer payload = store_.payload(link);
    OpenObject& target = object_for(payload.size());
    if (!std::exchange(target.is_used, true))
      ckptfs::store(target.stand_in.bytes.data(), ++uploader_.stand_ins_);
    link.base = base;
    link.extra = extra;
    link.pack = position_of({target.stand_in});
    link.offset = target.bytes.size();
    target.bytes.insert(target.bytes.end(), payload.data(), payload.data() + payload.size());
    if (target.bytes.size() >= kDataObjectTarget) uploader_.close(target);
    return add_node(link);
  }

  BlockId add_node(BlockRecord node) {
    node.id = record_.nodes.size() + 1;
    record_.nodes.push_back(node);
    return node.id;
  }

  FileUploader& uploader_;
  Store& store_;
  const formats::Layout& layout_;
  size_t stream_ = 0;  // of the block that is being added
  FileRecord record_;
  std::map<BlockId, BlockId> node_by_block_;
  std::map<std::tuple<Digest, uint64_t, uint64_t>, BlockId> copied_nodes_;
  std::map<Digest, size_t> positions_;  // in the record's objects
};

FileUploader::FileUploader(Store& store, Remote& remote, std::shared_ptr<const Catalog> catalog)
    : store_(store),
      remote_(remote),
      catalog_(std::move(catalog)),
      queue_(remote),
      records_(kRecentFileRecords) {
  remote.load_marks();
}

void FileUploader::close(OpenObject& object) {
  if (!std::exchange(object.is_used, false)) return;
  const uint64_t size = object.bytes.size();
  const Digest name = queue_.send(ObjectKind::data, std::exchange(object.bytes, {}));
  closed_[object.stand_in] = {name, size};
  is_there_[name] = true;
}

std::shared_ptr<const FileRecord> FileUploader::known_record(const FileRef& file) {
  if (!may_name(file) || unusable_.contains(file)) return nullptr;
  // Nothing vouches for the objects of a record that the remote has lost.
  if (remote_.is_known_damaged(ObjectKind::files, file.object)) return nullptr;
  try {
    return records_.get(file, [&] {
      FileRecord record = remote_.file_record(file);
      // A new save must not build on an object that the remote has lost.
      std::vector<std::pair<const DataObject*, bool*>> unknown;
      for (const DataObject& object : record.objects) {
        const auto [place, is_new] = is_there_.emplace(object.name, false);
        if (is_new) unknown.emplace_back(&object, &place->second);
      }
      remote_.pool().for_each(unknown.size(), [&](size_t i) {
        *unknown[i].second =
            remote_.has(ObjectKind::data, unknown[i].first->name, unknown[i].first->size);
      });
      return record;
    });
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
    unusable_.insert(file);
    return nullptr;
  }
}

size_t FileUploader::add(const FileView& file, const Heartbeat& heartbeat) {
  const uint64_t size = file.size();
  if (size >= kSmallestUnshared) close(current_);
  for (int attempt = 1;; ++attempt) {
    try {
      drafts_.push_back(RecordBuilder(*this, *file.manifest(), *file.layout()).run(heartbeat));
      break;
    } catch (const Error& error) {
      // Collection may have moved a block between finding it and reading it.
      if (!error.is_damage() || attempt == kUploadAttempts) throw;
    }
  }
  if (size >= kSmallestUnshared) close(current_);
  close(moments_);
  for (const auto& [block, node] : drafts_.back().node_by_block)
    draft_with_block_[block] = drafts_.size() - 1;
  return drafts_.size() - 1;
}

std::vector<FileRef> FileUploader::finish() {
  close(tiny_);
  close(moments_);
  close(current_);
  std::vector<FileRef> files;
  Bytes records;
  size_t first = 0;
  for (Draft& draft : drafts_) {
    for (DataObject& object : draft.record.objects) {
      if (closed_.contains(object.name)) object = closed_[object.name];
    }
    const Bytes bytes = draft.record.serialize();
    FileRecord::parse(bytes);  // What cannot be read back must not count as pushed.
    files.push_back({{}, records.size(), bytes.size()});
    records.insert(records.end(), bytes.begin(), bytes.end());
    if (records.size() < kRecordObjectTarget && files.size() < drafts_.size()) continue;
    const Digest name = queue_.send(ObjectKind::files, std::exchange(records, {}));
    for (; first < files.size(); ++first) files[first].object = name;
  }
  queue_.wait();
  std::vector<RemoteBlock> blocks;
  for (size_t i = 0; i < files.size(); ++i) {
    // Sending such a file again costs less than remembering where it is.
    if (drafts_[i].record.manifest.map.file_size() > kLargestUnhinted)
      list_remote_blocks(files[i], drafts_[i].record, drafts_[i].node_by_block, blocks);
  }
  store_.note_remote_blocks(remote_.url_key(), blocks);
  sent_.insert(files.begin(), files.end());
  drafts_.clear();
  draft_with_block_.clear();
  return files;
}

}  // namespace ckptfs::remote
