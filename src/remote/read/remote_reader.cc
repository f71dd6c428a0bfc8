#include "remote/read/remote_reader.h"

#include <algorithm>
#include <numeric>

#include "base/hash.h"
#include "store/blocks/packed_file.h"

namespace ckptfs::remote {

// Neighbouring payloads of one tensor, which are fetched together.
struct FetchUnit {
  size_t object = 0;
  Range range;
  std::vector<BlockId> nodes;
};

namespace {

// They mostly wait for the network.
constexpr unsigned kFetchingThreads = 24;
constexpr uint64_t kMostDecodedRemoteBytes = 192 * kMiB;
constexpr uint64_t kLargestFetch = 2 * kMiB;
// Under this size, a request takes longer than its bytes do.
constexpr uint64_t kSmallFetch = 512 * kKiB;
constexpr uint64_t kMostFetchedAhead = 32 * kMiB;
constexpr size_t kRecentRemoteFiles = 16;
// The cache of decoded blocks knows a node by its file's slot above its id.
constexpr unsigned kNodeBits = 32;

// For each node, the first stream of the file that needs it.
std::vector<size_t> streams_of_nodes(const FileRecord& record) {
  const Manifest& manifest = record.manifest;
  std::vector<size_t> streams(record.nodes.size() + 1, SIZE_MAX);
  for (size_t stream = 0; stream <= manifest.map.filler(); ++stream) {
    for (const BlockId id : manifest.stream(stream)) streams[id] = std::min(streams[id], stream);
  }
  for (BlockId id = record.nodes.size(); id > 0; --id) {
    for (const BlockId needed : {record.node(id).base, record.node(id).extra}) {
      streams[needed] = std::min(streams[needed], streams[id]);
    }
  }
  return streams;
}

std::vector<FetchUnit> fetch_units_of(const FileRecord& record) {
  const std::vector<size_t> streams = streams_of_nodes(record);
  std::vector<BlockId> order(record.nodes.size());
  std::iota(order.begin(), order.end(), 1);
  std::ranges::sort(order, {}, [&](BlockId id) {
    return std::tuple(record.node(id).pack, record.node(id).offset, id);
  });
  std::vector<FetchUnit> units;
  for (const BlockId id : order) {
    const BlockRecord& node = record.node(id);
    const bool follows = !units.empty() && units.back().object == node.pack &&
                         units.back().range.end == node.offset &&
                         streams[units.back().nodes.back()] == streams[id] &&
                         units.back().range.size() + node.stored <= kLargestFetch;
    if (!follows) units.push_back({node.pack, {node.offset, node.offset}});
    units.back().range.end += node.stored;
    units.back().nodes.push_back(id);
  }
  return units;
}

}  // namespace

void fail_remotely(const Error& error) {
  throw Error(error.is_damage() || error.code() == ECANCELED ? error.code() : EREMOTEIO,
              error.what());
}

class RemoteReader::OpenedFile {
 public:
  OpenedFile(const RemoteReader& reader, const FileRef& file, FileRecord record, uint64_t slot)
      : store_(reader.store_),
        remote_(reader.remote_),
        sources_(reader.sources_),
        record_(std::move(record)),
        identity_(hash64(file.serialize())),
        slotted_(record_.manifest),
        units_(fetch_units_of(record_)),
        unit_of_(record_.nodes.size() + 1) {
    for (BlockId& id : slotted_.blocks) id = id == 0 ? 0 : id | slot << kNodeBits;
    for (size_t unit = 0; unit < units_.size(); ++unit) {
      for (const BlockId id : units_[unit].nodes) unit_of_[id] = unit;
    }
  }

  uint64_t identity() const { return identity_; }
  const Manifest& slotted_manifest() const { return slotted_; }
  const FileRecord& record() const { return record_; }

  bool lacks_an_object() const {
    std::atomic<bool> is_lacking = false;
    remote_.pool().for_each(record_.objects.size(), [&](size_t i) {
      const DataObject& object = record_.objects[i];
      if (!remote_.has(ObjectKind::data, object.name, object.size)) is_lacking = true;
    });
    return is_lacking;
  }

  Buffer decode(BlockId id) const {
    const Chain chain = record_.chain(id);
    size_t missing_from = chain.size();
    Buffer block;
    for (; missing_from > 0; --missing_from) {
      block = decode_from_store(chain[missing_from - 1]);
      if (block.size() != 0) break;
    }
    if (missing_from == chain.size()) return block;
    return decode_links(
        std::span(chain).subspan(missing_from), std::move(block),
        [this](const BlockRecord& node) { return payload(node); },
        [this](BlockId extra) { return decode(extra); });
  }

  std::shared_ptr<const formats::Layout> layout() const {
    if (auto known = *layout_.lock()) return known;
    auto found = std::make_shared<const formats::Layout>(
        read_layout(record_.manifest, [this](BlockId id) { return decode(id); }));
    *layout_.lock() = found;
    return found;
  }

  void forget_fetched() const {
    for (const FetchUnit& unit : units_) remote_.cache().forget(name_of_unit(unit));
  }

  void fetch_ahead() const {
    const std::vector<std::span<const FetchUnit>> runs = runs_of_small_units();
    remote_.pool().for_each(runs.size(), [&](size_t index) {
      const std::span<const FetchUnit> run = runs[index];
      const Range whole{run.front().range.begin, run.back().range.end};
      const Buffer bytes = fetch(run);
      for (const FetchUnit& unit : run) {
        remote_.cache().get(name_of_unit(unit), [&] {
          Buffer own(unit.range.size());
          copy_bytes(bytes.view().subspan(unit.range.begin - whole.begin, own.size()), own.data());
          return own;
        });
      }
    });
  }

 private:
  // By unit, whether decoding the file would ask for it, given the blocks that the store has.
  std::vector<bool> lacking_units() const {
    std::vector<bool> is_needed(record_.nodes.size() + 1);
    for (const auto* ids : {&record_.manifest.blocks, &record_.manifest.layout_blocks}) {
      for (const BlockId id : *ids) is_needed[id] = true;
    }
    std::vector<bool> is_lacking(units_.size());
    for (BlockId id = record_.nodes.size(); id > 0; --id) {
      const BlockRecord& node = record_.node(id);
      if (!is_needed[id] || block_in_store(node) != 0) continue;
      is_lacking[unit_of_[id]] = is_needed[node.base] = is_needed[node.extra] = true;
    }
    return is_lacking;
  }

  std::vector<std::span<const FetchUnit>> runs_of_small_units() const {
    const std::vector<bool> is_lacking = lacking_units();
    std::vector<std::span<const FetchUnit>> runs;
    uint64_t total = 0;
    for (size_t i = 0; i < units_.size() && total < kMostFetchedAhead; ++i) {
      const FetchUnit& unit = units_[i];
      const uint64_t size = unit.range.size();
      if (!is_lacking[i] || size == 0 || size > kSmallFetch) continue;
      if (remote_.cache().has(name_of_unit(unit))) continue;
      total += size;
      const FetchUnit* last = runs.empty() ? nullptr : &runs.back().back();
      if (last != nullptr && last + 1 == &unit && last->object == unit.object &&
          last->range.end == unit.range.begin &&
          unit.range.end - runs.back().front().range.begin <= kLargestFetch) {
        runs.back() = {runs.back().data(), runs.back().size() + 1};
      } else {
        runs.emplace_back(&unit, 1);
      }
    }
    return runs;
  }

  BlockId block_in_store(const BlockRecord& node) const {
    if (sources_ == Sources::remote_only) return 0;
    return store_.read().block_at(remote_.url_key(), record_.place_of(node), node);
  }

  // Empty unless the store has a sound block with these bytes.
  Buffer decode_from_store(const BlockRecord& node) const {
    const BlockId block = block_in_store(node);
    try {
      return block != 0 ? store_.decode(block) : Buffer();
    } catch (const Error& error) {
      if (!error.is_unreadable()) throw;
      return {};
    }
  }

  std::string name_of_unit(const FetchUnit& unit) const {
    return fmt::format("{}-{}-{}", record_.objects[unit.object].name.hex(), unit.range.begin,
                       unit.range.size());
  }

  // The units are neighbours in one object.
  Buffer fetch(std::span<const FetchUnit> run) const {
    const Range whole{run.front().range.begin, run.back().range.end};
    if (whole.size() == 0) return {};
    return remote_.fetch_range(record_.objects[run.front().object].name, whole, [&](ByteView got) {
      const auto is_sound = [&](BlockId id) {
        const BlockRecord& node = record_.node(id);
        return payload_checksum(got.subspan(node.offset - whole.begin, node.stored)) ==
               node.checksum;
      };
      return std::ranges::all_of(
          run, [&](const FetchUnit& unit) { return std::ranges::all_of(unit.nodes, is_sound); });
    });
  }

  Slice payload(const BlockRecord& node) const {
    const FetchUnit& unit = units_[unit_of_[node.id]];
    const auto bytes = remote_.cache().get(name_of_unit(unit), [&] { return fetch({&unit, 1}); });
    return {bytes, bytes->view().subspan(node.offset - unit.range.begin, node.stored)};
  }

  Store& store_;
  Remote& remote_;
  const Sources sources_;
  const FileRecord record_;
  const uint64_t identity_;
  Manifest slotted_;
  const std::vector<FetchUnit> units_;
  std::vector<size_t> unit_of_;
  mutable Guarded<std::shared_ptr<const formats::Layout>> layout_;
};

class RemoteReader::View final : public FileView {
 public:
  View(std::shared_ptr<const OpenedFile> file, BlockCache& blocks)
      : file_(std::move(file)), blocks_(blocks) {}

  uint64_t size() const override { return file_->slotted_manifest().map.file_size(); }
  uint64_t identity() const override { return file_->identity(); }

  Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const override {
    try {
      return read_packed(file_->slotted_manifest(), blocks_, {offset, offset + size}, ahead);
    } catch (const Error& error) {
      fail_remotely(error);
    }
  }

  std::shared_ptr<const formats::Layout> layout() const override {
    try {
      return file_->layout();
    } catch (const Error& error) {
      fail_remotely(error);
    }
  }

  bool is_in_doubt() const override {
    try {
      return file_->lacks_an_object();
    } catch (const Error& error) {
      fail_remotely(error);
    }
  }

 private:
  const std::shared_ptr<const OpenedFile> file_;
  BlockCache& blocks_;
};

RemoteReader::RemoteReader(Store& store, Remote& remote, Sources sources)
    : store_(store),
      remote_(remote),
      sources_(sources),
      recent_(kRecentRemoteFiles),
      blocks_([this](BlockId id) { return decode_for_cache(id); },
              std::min(store.options().cache_bytes, kMostDecodedRemoteBytes), kFetchingThreads) {}

std::shared_ptr<const RemoteReader::OpenedFile> RemoteReader::load(const FileRef& file) {
  return *recent_.get(file, [&] {
    FileRecord record = remote_.file_record(file);
    Lock lock(mutex_);
    const uint64_t slot = ++last_slot_;
    lock.unlock();
    auto opened = std::make_shared<const OpenedFile>(*this, file, std::move(record), slot);
    lock.lock();
    std::erase_if(by_slot_, [](const auto& known) { return known.second.expired(); });
    by_slot_[slot] = opened;
    return opened;
  });
}

std::shared_ptr<const FileView> RemoteReader::open(const FileRef& file, uint64_t size) {
  const std::shared_ptr<const OpenedFile> opened = load(file);
  if (opened->slotted_manifest().map.file_size() != size) {
    fail_damaged("{} is not the file that its tag names",
                 remote_.url_of(ObjectKind::files, file.object));
  }
  return std::make_shared<const View>(opened, blocks_);
}

Buffer RemoteReader::decode_node(const FileRef& file, BlockId node, uint64_t hash) {
  const std::shared_ptr<const OpenedFile> opened = load(file);
  if (node == 0 || node > opened->record().nodes.size() ||
      opened->record().node(node).hash != hash) {
    fail_damaged("{} lacks the block", remote_.url_of(ObjectKind::files, file.object));
  }
  return opened->decode(node);
}

void RemoteReader::forget_fetched(const FileRef& file) {
  load(file)->forget_fetched();
}

void RemoteReader::fetch_ahead(const FileRef& file) {
  try {
    load(file)->fetch_ahead();
  } catch (const Error& error) {
    if (!error.is_damage()) throw;
  }
}

Buffer RemoteReader::decode_for_cache(BlockId id) {
  Lock lock(mutex_);
  const auto known = by_slot_.find(id >> kNodeBits);
  const auto file = known != by_slot_.end() ? known->second.lock() : nullptr;
  lock.unlock();
  if (!file) fail(ECANCELED, "the file has been closed");
  return file->decode(static_cast<uint32_t>(id));
}

}  // namespace ckptfs::remote
