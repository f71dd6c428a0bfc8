#include "store/packs/pack.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/wire.h"
#include "store/packs/pack_parity.h"

namespace ckptfs {
namespace {

constexpr std::string_view kPackMagic = "CKPTPAK1";
constexpr uint64_t kPackHeaderBytes = 24;  // magic, store id, pack id
constexpr uint64_t kPackFooterBytes = 16;  // table size, checksum
constexpr uint64_t kPackTableLimit = 64 * kMiB;
constexpr uint64_t kPayloadLimit = 4 * kMiB;
constexpr uint64_t kWriteBackStep = 4 * kMiB;

Bytes pack_header(uint64_t store_id, PackId id) {
  WireWriter header;
  header.raw(bytes_of(kPackMagic));
  header.word(store_id);
  header.word(id);
  return header.take();
}

// Offsets are left out: payloads lie back to back.
void write_entry(WireWriter& table, const BlockRecord& record, BlockId previous) {
  const auto distance = [&](BlockId other) { return static_cast<int64_t>(record.id - other); };
  table.signed_number(distance(previous));
  table.word(record.hash);
  table.number(static_cast<uint8_t>(record.dtype));
  table.number(record.size);
  table.number(static_cast<uint8_t>(record.coding));
  for (const BlockId needed : {record.base, record.extra}) {
    table.signed_number(needed == 0 ? 0 : distance(needed));
  }
  for (const uint32_t field : {record.cost, record.span, record.stored, record.checksum}) {
    table.number(field);
  }
}

BlockRecord read_entry(WireReader& table, BlockId previous) {
  const auto bounded = [&](uint64_t limit) {
    const uint64_t value = table.number();
    if (value > limit) fail_damaged("a pack's table holds a number out of range");
    return static_cast<uint32_t>(value);
  };
  BlockRecord record;
  record.id = previous + table.signed_number();
  record.hash = table.word();
  record.dtype = dtype_from_number(table.number());
  record.size = bounded(codec::kBlockElements * size_of(record.dtype));
  record.coding = codec::coding_from_number(table.number());
  for (BlockId* needed : {&record.base, &record.extra}) {
    const int64_t distance = table.signed_number();
    *needed = distance == 0 ? 0 : record.id - distance;
  }
  record.cost = bounded(UINT32_MAX);
  record.span = bounded(UINT32_MAX);
  record.stored = bounded(kPayloadLimit);
  record.checksum = bounded(UINT32_MAX);
  if (record.id == 0 || record.size % size_of(record.dtype) != 0) {
    fail_damaged("a pack's table describes an impossible block");
  }
  return record;
}

}  // namespace

PackWriter::PackWriter(const StoreFolder& folder, PackId id)
    : folder_(folder),
      id_(id),
      file_(folder.os().open(folder.pack(id), Os::Open::replace)),
      end_(kPackHeaderBytes) {
  file_->write(0, pack_header(folder.id(), id));
}

BlockRecord PackWriter::append(BlockRecord record, ByteView payload) {
  record.pack = id_;
  record.stored = payload.size();
  record.checksum = payload_checksum(payload);
  record.offset = end_.fetch_add(payload.size());
  file_->write(record.offset, payload);
  Buffer written(payload.size());
  file_->read(record.offset, written.span());
  if (!same_bytes(written.view(), payload)) {
    fail(EIO, "{} does not hold what was written to it", file_->path());
  }
  // The disk then works while blocks are coded. Other threads may still be writing the latest step.
  const uint64_t step = record.offset / kWriteBackStep;
  if (step > 0 && (record.offset + payload.size()) / kWriteBackStep != step) {
    file_->start_writing_back((step - 1) * kWriteBackStep, kWriteBackStep);
  }
  const Lock lock(mutex_);
  records_.push_back(record);
  return record;
}

void PackWriter::finish(const std::set<uint64_t>& kept_offsets) {
  const Lock lock(mutex_);
  std::ranges::sort(records_, {}, [](const BlockRecord& record) {
    return std::pair(record.offset, record.stored);
  });
  WireWriter tail;
  BlockId previous = 0;
  for (BlockRecord& record : records_) {
    if (!kept_offsets.contains(record.offset)) {
      record.size = 0;
      abandoned_bytes_ += record.stored;
    }
    write_entry(tail, record, std::exchange(previous, record.id));
  }
  tail.word(tail.bytes().size());
  tail.word(hash64(tail.bytes(), hash64(pack_header(folder_.id(), id_))));
  // A rebuild trusts the blocks of any pack whose table is sound, so they reach the disk first.
  file_->sync();
  file_->write(end_.fetch_add(tail.bytes().size()), tail.bytes());
  write_pack_parity(folder_, id_, *file_);
  file_->sync();
  folder_.os().sync_directory(folder_.packs());
}

PackTable read_pack_table(const ByteSource& pack) {
  const uint64_t size = pack.size();
  if (size < kPackHeaderBytes + kPackFooterBytes) fail_damaged("the pack is too short");
  Bytes header(kPackHeaderBytes);
  pack.read(0, header);
  Bytes tail(kPackFooterBytes);
  pack.read(size - tail.size(), tail);
  const auto table_size = load<uint64_t>(tail.data());
  if (!text_of(header).starts_with(kPackMagic) ||
      table_size > std::min(kPackTableLimit, size - kPackHeaderBytes - kPackFooterBytes)) {
    fail_damaged("the pack's header or footer is damaged");
  }
  tail.resize(table_size + kPackFooterBytes);
  pack.read(size - tail.size(), tail);
  const ByteView checked = ByteView(tail).first(tail.size() - 8);
  if (hash64(checked, hash64(header)) != load<uint64_t>(&tail[checked.size()])) {
    fail_damaged("the pack's table fails its checksum");
  }

  PackTable table{.store_id = load<uint64_t>(&header[8]), .id = load<uint64_t>(&header[16])};
  uint64_t offset = kPackHeaderBytes;
  for (WireReader entries(checked.first(table_size)); !entries.done();) {
    BlockRecord record = read_entry(entries, table.records.empty() ? 0 : table.records.back().id);
    record.pack = table.id;
    record.offset = std::exchange(offset, offset + record.stored);
    table.records.push_back(record);
  }
  if (offset != size - tail.size()) fail_damaged("the pack's table does not match its size");
  return table;
}

}  // namespace ckptfs
