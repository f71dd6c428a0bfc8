#pragma once

#include <optional>
#include <vector>

#include "codec/codec.h"

namespace ckptfs {

class Db;

// Stands for a block's bytes for good, however they come to be coded. In a manifest, 0 is a block
// of zeros that was never written; elsewhere it is "none".
using BlockId = uint64_t;
using PackId = uint64_t;

struct BlockRecord {
  BlockId id = 0;
  uint64_t hash = 0;  // of the decoded bytes
  DType dtype = DType::bytes;
  uint32_t size = 0;  // decoded

  codec::Coding coding = codec::Coding::raw;
  BlockId base = 0;   // the block that this one is a delta against
  BlockId extra = 0;  // a second block that decoding needs
  uint32_t cost = 0;  // of decoding this payload alone
  uint32_t span = 0;  // how many saves lie between the base and this block

  PackId pack = 0;
  uint64_t offset = 0;
  uint32_t stored = 0;    // the payload's size
  uint32_t checksum = 0;  // of the payload

  uint64_t uses = 0;  // manifests that name the block; kept in the index only

  bool operator==(const BlockRecord&) const = default;
};

// A block and all that it is a delta against: the dense base first, the block itself last.
using Chain = std::vector<BlockRecord>;

uint64_t block_hash(DType dtype, ByteView bytes);
uint32_t payload_checksum(ByteView payload);

// The index's `blocks` table. Changes keep each pack's count of dead bytes.
namespace block_table {

std::optional<BlockRecord> find(Db& db, BlockId id);
std::optional<BlockRecord> find_by_hash(Db& db, uint64_t hash);
// These throw a damage error if a block is missing.
BlockRecord get(Db& db, BlockId id);
Chain chain(Db& db, const BlockRecord& last);
Chain chain(Db& db, BlockId id);
std::vector<BlockRecord> in_pack(Db& db, PackId pack);
// The blocks whose base or extra is `id`.
std::vector<BlockRecord> dependents(Db& db, BlockId id);

void insert(Db& db, const BlockRecord& record);
// Gives an existing block a new coding or place, and keeps its uses.
void replace(Db& db, const BlockRecord& record);
void erase(Db& db, const BlockRecord& record);
// Each distinct block counts once.
void add_uses(Db& db, std::vector<BlockId> ids, int change);

}  // namespace block_table
}  // namespace ckptfs
