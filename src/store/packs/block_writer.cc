#include "store/packs/block_writer.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"

namespace ckptfs {
namespace {

constexpr size_t kPackTargetBlocks = 16384;

}  // namespace

BlockWriter::BlockWriter(const StoreFolder& folder, Index& index, PackReader& packs,
                         uint64_t pack_target)
    : folder_(folder),
      index_(index),
      packs_(packs),
      pack_target_(pack_target),
      decoder_(index, packs),
      last_id_(index.read()->setting("last_block")) {
  // An earlier writer may have been unable to clean up, and its blocks must not be reused.
  if (pack_table::is_newest_unsealed(*index.read())) {
    discard_unsealed(folder, index, packs);
  }
}

BlockWriter::~BlockWriter() {
  if (sealing_.valid()) sealing_.wait();
  if (!has_unsealed_) return;
  try {
    if (pack_) abandon(*pack_);
    pack_.reset();
    discard_unsealed(folder_, index_, packs_);
  } catch (const std::exception& error) {
    log_error(fmt::format("discarding an unfinished pack: {}", error.what()));
  }
}

// A pack that was never finished cannot be in use, and on a full disk the index needs its room.
void BlockWriter::abandon(const PackWriter& unfinished) {
  folder_.os().remove(folder_.pack(unfinished.id()));
  packs_.close(unfinished.id());
}

void BlockWriter::discard_unsealed(const StoreFolder& folder, Index& index, PackReader& packs) {
  if (const auto db = index.read(); pack_table::all(*db) != pack_table::sealed(*db)) {
    index.write(pack_table::erase_unsealed);
  }
  const std::vector<PackId> owned = pack_table::all(*index.read());
  for (const PackId id : folder.numbered_files(folder.packs())) {
    if (std::ranges::binary_search(owned, id)) continue;
    index.sync();
    folder.os().remove(folder.pack(id));
    packs.close(id);
  }
  if (!folder.os().exists(folder.parities())) return;
  for (const std::string& name : folder.os().list(folder.parities())) {
    if (std::ranges::binary_search(owned, StoreFolder::number_of(name))) continue;
    index.sync();
    folder.os().remove(join_path(folder.parities(), name));
  }
}

BlockId BlockWriter::put(const codec::BlockShape& shape, ByteView bytes, BlockId predecessor,
                         const Proposal& proposal) {
  const uint64_t hash = block_hash(shape.dtype, bytes);
  const Lock one_at_a_time(hash_mutexes_[hash % hash_mutexes_.size()]);
  if (const std::optional<BlockId> equal = reuse(shape, bytes, hash)) return *equal;

  const BlockRecord described{.id = ++last_id_,
                              .hash = hash,
                              .dtype = shape.dtype,
                              .size = static_cast<uint32_t>(bytes.size())};
  std::optional<CodedBlock> coded = proposal ? proposal() : std::nullopt;
  if (!coded) coded = code(shape, bytes, predecessor);
  const BlockRecord record = draft(described, *coded);
  const Lock lock(mutex_);
  added_.insert_or_assign(hash, record);
  kept_offsets_.insert(record.offset);
  unpublished_.push_back(record);
  return record.id;
}

BlockId BlockWriter::put_extra(DType dtype, ByteView bytes) {
  const BlockRecord record = draft({.id = ++last_id_,
                                    .hash = block_hash(dtype, bytes),
                                    .dtype = dtype,
                                    .size = static_cast<uint32_t>(bytes.size())},
                                   code_alone({.dtype = dtype}, bytes));
  index_.write([&](Db& db) {
    block_table::insert(db, record);
    db.set_setting("last_block", last_id_);
  });
  const Lock lock(mutex_);
  kept_offsets_.insert(record.offset);
  return record.id;
}

std::optional<BlockId> BlockWriter::reuse(const codec::BlockShape& shape, ByteView bytes,
                                          uint64_t hash) {
  std::optional<BlockRecord> known;
  if (const Lock lock(mutex_); added_.contains(hash)) known = added_.at(hash);
  if (!known) known = block_table::find_by_hash(*index_.read(), hash);
  if (!known || known->dtype != shape.dtype || known->size != bytes.size()) return std::nullopt;
  try {
    const Chain chain = block_table::chain(*index_.read(), *known);
    if (!same_bytes(decoder_.decode(chain).view(), bytes)) return std::nullopt;
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    // The bytes in hand are the lost ones, so storing them also mends every older file.
    log_error(fmt::format("{}; mending block {} from a new copy", error.what(), known->id));
    adopt(draft(*known, code_alone(shape, bytes)));
  }
  return known->id;
}

CodedBlock BlockWriter::code(const codec::BlockShape& shape, ByteView bytes, BlockId predecessor) {
  try {
    Chain chain;
    {
      const auto db = index_.read();
      const std::optional<BlockRecord> last = block_table::find(*db, predecessor);
      if (last && last->dtype == shape.dtype) chain = block_table::chain(*db, *last);
    }
    if (!chain.empty()) return code_after(decoder_, shape, bytes, chain);
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    log_error(fmt::format("{}; not using it as a base", error.what()));
  }
  return code_alone(shape, bytes);
}

BlockRecord BlockWriter::draft(BlockRecord record, const CodedBlock& coded) {
  record.coding = coded.encoded.coding;
  record.cost = coded.encoded.cost;
  record.base = coded.base;
  record.extra = coded.extra;
  record.span = coded.span;
  return pack().append(record, coded.encoded.payload);
}

void BlockWriter::adopt(const BlockRecord& draft) {
  const Lock lock(mutex_);
  added_.insert_or_assign(draft.hash, draft);
  kept_offsets_.insert(draft.offset);
  replacements_.push_back(draft);
}

void BlockWriter::move(const BlockRecord& record) {
  adopt(pack().append(record, packs_.payload(record).view()));
}

size_t BlockWriter::fill(ThreadPool& pool, size_t first, size_t end,
                         const std::function<void(size_t)>& job) {
  std::atomic<size_t> next = first;
  pool.for_each(std::min<size_t>(pool.size(), end - first), [&](size_t /*thread*/) {
    try {
      for (size_t number = 0; !is_full() && (number = next++) < end;) job(number);
    } catch (...) {
      next = end;
      throw;
    }
  });
  return std::min<size_t>(next, end);
}

PackWriter& BlockWriter::pack() {
  const Lock lock(mutex_);
  if (!pack_) {
    PackId id = 0;
    has_unsealed_ = true;
    index_.write([&](Db& db) { id = pack_table::insert(db); });
    pack_ = std::make_unique<PackWriter>(folder_, id);
  }
  return *pack_;
}

void BlockWriter::publish(const std::function<void(Db&)>& also) {
  const Lock lock(mutex_);
  std::ranges::sort(unpublished_, {}, &BlockRecord::id);
  index_.write([&](Db& db) {
    mutex_.assume_held();
    for (const BlockRecord& record : unpublished_) block_table::insert(db, record);
    if (!unpublished_.empty()) db.set_setting("last_block", last_id_);
    also(db);
  });
  unpublished_.clear();
}

// Packs are sealed in order, since a block may need those of the pack before.
BlockWriter::ClosedPack BlockWriter::close_pack() {
  if (sealing_.valid()) sealing_.get();
  publish([](Db&) {});
  const Lock lock(mutex_);
  added_.clear();
  return {std::move(pack_), std::exchange(kept_offsets_, {}), std::exchange(replacements_, {})};
}

void BlockWriter::seal_closed(ClosedPack& closed, const std::function<void(Db&)>& also) {
  PackWriter* const pack = closed.pack.get();
  try {
    if (pack != nullptr) pack->finish(closed.kept_offsets);
  } catch (const Error&) {
    abandon(*pack);
    throw;
  }
  index_.write([&](Db& db) {
    for (const BlockRecord& record : closed.replacements) block_table::replace(db, record);
    if (pack != nullptr) pack_table::seal(db, pack->id(), pack->size(), pack->abandoned_bytes());
    also(db);
  });
}

void BlockWriter::seal(const std::function<void(Db&)>& also) {
  ClosedPack closed = close_pack();
  seal_closed(closed, also);
  const Lock lock(mutex_);
  has_unsealed_ = false;
}

void BlockWriter::seal_soon(std::function<void(Db&)> also, std::function<void()> after) {
  sealing_ = std::async(std::launch::async, [this, closed = close_pack(), also = std::move(also),
                                             after = std::move(after)]() mutable {
    // Moved, so that what they hold goes now and not with the future.
    ClosedPack own = std::move(closed);
    seal_closed(own, std::exchange(also, {}));
    std::exchange(after, {})();
  });
}

bool BlockWriter::is_full() const {
  const Lock lock(mutex_);
  return pack_ && (pack_->size() >= pack_target_ || added_.size() >= kPackTargetBlocks);
}

}  // namespace ckptfs
