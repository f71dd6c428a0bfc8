#pragma once

// The index's `blocks` and `packs` tables. Changes of blocks keep each pack's count of dead bytes.

#include <optional>

#include "store/blocks/block.h"
#include "store/index/db.h"

namespace ckptfs::block_table {

std::optional<BlockRecord> find(Db& db, BlockId id);
std::optional<BlockRecord> find_by_hash(Db& db, uint64_t hash);
// These throw a damage error if a block is missing.
BlockRecord get(Db& db, BlockId id);
Chain chain(Db& db, const BlockRecord& last);
Chain chain(Db& db, BlockId id);
std::vector<BlockRecord> in_pack(Db& db, PackId pack);
// The blocks whose base or extra is `id`.
std::vector<BlockRecord> dependents(Db& db, BlockId id);
// The blocks that no file names and no other block needs.
std::vector<BlockId> unneeded(Db& db);
// Counts no further than `most`.
uint64_t count(Db& db, uint64_t most);
// The blocks that no file names, unless the same holds for their base. In order.
std::vector<BlockId> unused_tops(Db& db);
// The blocks that no file needs, even by way of other blocks.
std::vector<BlockId> unreachable(Db& db);
// The stored size of the blocks after `id` that no file names.
uint64_t unused_bytes_after(Db& db, BlockId id);
uint64_t decoded_bytes(Db& db);

void insert(Db& db, const BlockRecord& record);
// Gives an existing block a new coding or place, and keeps its uses.
void replace(Db& db, const BlockRecord& record);
void erase(Db& db, const BlockRecord& record);
// Each distinct block counts once.
void add_uses(Db& db, std::vector<BlockId> ids, int change);

}  // namespace ckptfs::block_table

namespace ckptfs::pack_table {

// These lists are in order.
std::vector<PackId> all(Db& db);
std::vector<PackId> sealed(Db& db);
std::vector<PackId> without_blocks(Db& db);
// Those that are at least `percent` dead, the one with the fewest live bytes first.
std::vector<PackId> wasteful(Db& db, uint64_t percent);
bool is_sealed(Db& db, PackId id);
bool is_newest_unsealed(Db& db);

// Adds an unsealed pack: the one with this id, or else a new one.
PackId insert(Db& db, std::optional<PackId> id = std::nullopt);
void seal(Db& db, PackId id, uint64_t size, uint64_t dead_bytes);
// Has the next compaction move all of its blocks.
void condemn(Db& db, PackId id);
void erase(Db& db, PackId id);
// With their blocks.
void erase_unsealed(Db& db);

}  // namespace ckptfs::pack_table
