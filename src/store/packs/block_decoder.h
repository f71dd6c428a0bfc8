#pragma once

#include "store/blocks/chain.h"
#include "store/index/index.h"
#include "store/packs/pack_reader.h"
#include "store/tables/block_table.h"

namespace ckptfs {

// Decodes blocks from the packs on disk, checking every payload and the result. It caches nothing,
// so what it returns is proof that the packs and their parity still give those bytes. Thread-safe.
class BlockDecoder {
 public:
  BlockDecoder(Index& index, PackReader& packs) : index_(index), packs_(packs) {}

  // Safe beside collection, as long as a file that uses the block is held.
  Buffer decode(BlockId id);
  Buffer decode(std::span<const BlockRecord> chain);
  // It borrows this object.
  DecodeBlock function() {
    return [this](BlockId id) { return decode(id); };
  }

 private:
  Buffer decode_nested(BlockId id, int depth);
  Buffer decode_nested(std::span<const BlockRecord> chain, int depth);

  Index& index_;
  PackReader& packs_;
};

}  // namespace ckptfs
