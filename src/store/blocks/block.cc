#include "store/blocks/block.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "store/index/db.h"

namespace ckptfs {

uint64_t block_hash(DType dtype, ByteView bytes) {
  return hash64(bytes, static_cast<uint64_t>(dtype));
}

uint32_t payload_checksum(ByteView payload) {
  return static_cast<uint32_t>(hash64(payload));
}

namespace block_table {
namespace {

// Far above what the packer makes; it stops a cycle in a damaged store.
constexpr size_t kLongestChain = 256;

std::vector<BlockRecord> records(Rows rows) {
  std::vector<BlockRecord> found;
  while (rows.next()) {
    const auto small = [&](int column) { return static_cast<uint32_t>(rows.number(column)); };
    found.push_back({.id = rows.number(0),
                     .hash = rows.number(1),
                     .dtype = dtype_from_number(rows.number(2)),
                     .size = small(3),
                     .coding = codec::coding_from_number(rows.number(4)),
                     .base = rows.number(5),
                     .extra = rows.number(6),
                     .cost = small(7),
                     .span = small(8),
                     .pack = rows.number(9),
                     .offset = rows.number(10),
                     .stored = small(11),
                     .checksum = small(12),
                     .uses = rows.number(13)});
  }
  return found;
}

std::optional<BlockRecord> only(const std::vector<BlockRecord>& found) {
  return found.empty() ? std::nullopt : std::optional(found.front());
}

}  // namespace

BlockRecord get(Db& db, BlockId id) {
  const std::optional<BlockRecord> record = find(db, id);
  if (!record) fail_damaged("block {} is missing from the store", id);
  return *record;
}

std::optional<BlockRecord> find(Db& db, BlockId id) {
  return only(records(db.query("SELECT * FROM blocks WHERE id = ?", {id})));
}

std::optional<BlockRecord> find_by_hash(Db& db, uint64_t hash) {
  return only(
      records(db.query("SELECT * FROM blocks WHERE hash = ? ORDER BY id DESC LIMIT 1", {hash})));
}

Chain chain(Db& db, const BlockRecord& last) {
  Chain links{last};
  while (links.back().base != 0) {
    if (links.size() == kLongestChain) fail_damaged("the chain of block {} has no end", last.id);
    links.push_back(get(db, links.back().base));
  }
  std::ranges::reverse(links);
  return links;
}

Chain chain(Db& db, BlockId id) {
  return chain(db, get(db, id));
}

std::vector<BlockRecord> in_pack(Db& db, PackId pack) {
  return records(db.query("SELECT * FROM blocks WHERE pack = ? ORDER BY offset", {pack}));
}

std::vector<BlockRecord> dependents(Db& db, BlockId id) {
  return records(
      db.query("SELECT * FROM blocks WHERE base = ?1 AND base != 0 UNION ALL "
               "SELECT * FROM blocks WHERE extra = ?1 AND extra != 0",
               {id}));
}

void insert(Db& db, const BlockRecord& record) {
  db.run("INSERT INTO blocks VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
         {record.id, record.hash, static_cast<int>(record.dtype), record.size,
          static_cast<int>(record.coding), record.base, record.extra, record.cost, record.span,
          record.pack, record.offset, record.stored, record.checksum, record.uses});
}

void replace(Db& db, const BlockRecord& record) {
  const BlockRecord old = get(db, record.id);
  erase(db, old);
  BlockRecord renewed = record;
  renewed.uses = old.uses;
  insert(db, renewed);
}

void erase(Db& db, const BlockRecord& record) {
  // About what the block's line in the pack's table takes.
  constexpr uint64_t kTableEntryBytes = 24;
  db.run("DELETE FROM blocks WHERE id = ?", {record.id});
  db.run("UPDATE packs SET dead = dead + ? WHERE id = ?",
         {record.stored + kTableEntryBytes, record.pack});
}

void add_uses(Db& db, std::vector<BlockId> ids, int change) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  for (const BlockId id : ids) {
    db.run("UPDATE blocks SET uses = uses + ? WHERE id = ?", {change, id});
  }
}

}  // namespace block_table
}  // namespace ckptfs
