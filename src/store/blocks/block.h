#pragma once

#include <optional>
#include <vector>

#include "codec/codec.h"

namespace ckptfs {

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

}  // namespace ckptfs
