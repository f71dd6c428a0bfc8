#include "store/tables/block_table.h"

#include <algorithm>

#include "base/error.h"
#include "store/index_view.h"

namespace ckptfs {

BlockRecord IndexView::block(BlockId id) const {
  return block_table::get(db_, id);
}

Chain IndexView::chain(BlockId id) const {
  return block_table::chain(db_, id);
}

bool IndexView::has_block_with(uint64_t hash) const {
  return block_table::find_by_hash(db_, hash).has_value();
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

void vacate(Db& db, const BlockRecord& record) {
  // About what the block's line in the pack's table takes.
  constexpr uint64_t kTableEntryBytes = 24;
  db.run("DELETE FROM blocks WHERE id = ?", {record.id});
  db.run("UPDATE packs SET dead = dead + ? WHERE id = ?",
         {record.stored + kTableEntryBytes, record.pack});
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
  vacate(db, old);
  BlockRecord renewed = record;
  renewed.uses = old.uses;
  insert(db, renewed);
}

void erase(Db& db, const BlockRecord& record) {
  vacate(db, record);
  db.run("DELETE FROM remote_blocks WHERE block = ?", {record.id});
}

void add_uses(Db& db, std::vector<BlockId> ids, int change) {
  std::ranges::sort(ids);
  ids.erase(std::unique(ids.begin(), ids.end()), ids.end());
  for (const BlockId id : ids) {
    db.run("UPDATE blocks SET uses = uses + ? WHERE id = ?", {change, id});
  }
}

uint64_t count(Db& db, uint64_t most) {
  return db.number("SELECT count(*) FROM (SELECT 1 FROM blocks LIMIT ?)", {most});
}

std::vector<BlockId> unneeded(Db& db) {
  return db.numbers(
      "SELECT id FROM blocks AS b WHERE uses = 0 "
      "AND NOT EXISTS (SELECT 1 FROM blocks WHERE base = b.id AND base != 0) "
      "AND NOT EXISTS (SELECT 1 FROM blocks WHERE extra = b.id AND extra != 0)");
}

std::vector<BlockId> unused_tops(Db& db) {
  return db.numbers(
      "SELECT id FROM blocks AS b WHERE uses = 0 AND "
      "NOT EXISTS (SELECT 1 FROM blocks WHERE id = b.base AND uses = 0) ORDER BY id");
}

std::vector<BlockId> unreachable(Db& db) {
  return db.numbers(
      "WITH RECURSIVE needed (id) AS (SELECT id FROM blocks WHERE uses > 0 "
      "UNION SELECT base FROM blocks JOIN needed USING (id) "
      "UNION SELECT extra FROM blocks JOIN needed USING (id)) "
      "SELECT id FROM blocks WHERE id NOT IN needed");
}

uint64_t unused_bytes_after(Db& db, BlockId id) {
  return db.number("SELECT sum(stored) FROM blocks WHERE uses = 0 AND id > ?", {id});
}

uint64_t decoded_bytes(Db& db) {
  return db.number("SELECT sum(size) FROM blocks");
}

}  // namespace block_table

// A pack's size is 0 until it is sealed.
namespace pack_table {

std::vector<PackId> all(Db& db) {
  return db.numbers("SELECT id FROM packs ORDER BY id");
}

std::vector<PackId> sealed(Db& db) {
  return db.numbers("SELECT id FROM packs WHERE size > 0 ORDER BY id");
}

std::vector<PackId> without_blocks(Db& db) {
  return db.numbers(
      "SELECT id FROM packs WHERE size > 0 AND "
      "NOT EXISTS (SELECT 1 FROM blocks WHERE pack = packs.id) ORDER BY id");
}

std::vector<PackId> wasteful(Db& db, uint64_t percent) {
  return db.numbers(
      "SELECT id FROM packs WHERE size > 0 AND dead * 100 >= size * ? ORDER BY size - dead",
      {percent});
}

bool is_sealed(Db& db, PackId id) {
  return db.number("SELECT size FROM packs WHERE id = ?", {id}) > 0;
}

bool is_newest_unsealed(Db& db) {
  return db.number("SELECT size = 0 FROM packs ORDER BY id DESC LIMIT 1") != 0;
}

PackId insert(Db& db, std::optional<PackId> id) {
  return db.insert("INSERT INTO packs VALUES (?, 0, 0)", {id ? Value(*id) : Value()});
}

void seal(Db& db, PackId id, uint64_t size, uint64_t dead_bytes) {
  db.run("UPDATE packs SET size = ?, dead = dead + ? WHERE id = ?", {size, dead_bytes, id});
}

void condemn(Db& db, PackId id) {
  db.run("UPDATE packs SET dead = size WHERE id = ?", {id});
}

void erase(Db& db, PackId id) {
  db.run("DELETE FROM packs WHERE id = ?", {id});
}

void erase_unsealed(Db& db) {
  db.run("DELETE FROM blocks WHERE pack IN (SELECT id FROM packs WHERE size = 0)");
  db.run("DELETE FROM packs WHERE size = 0");
}

}  // namespace pack_table
}  // namespace ckptfs
