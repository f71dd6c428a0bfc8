#pragma once

#include "store/blocks/pack.h"
#include "store/index/index.h"

namespace ckptfs {

using DecodeBlock = std::function<Buffer(BlockId)>;

// Applies `links` in turn to `block`, which holds the base of the first or is empty if that has
// none. Throws a damage error unless the result has the last link's hash.
Buffer decode_links(std::span<const BlockRecord> links, Buffer block,
                    const std::function<Slice(const BlockRecord&)>& payload_of,
                    const DecodeBlock& decode_extra);

// Decodes blocks from the packs on disk, checking every payload and the result. It caches nothing,
// so what it returns is proof that the stored bytes are sound. Thread-safe.
class BlockDecoder {
 public:
  BlockDecoder(Index& index, PackReader& packs) : index_(index), packs_(packs) {}

  // Safe beside collection, as long as a file that uses the block is held.
  Buffer decode(BlockId id);
  Buffer decode(std::span<const BlockRecord> chain);

 private:
  Buffer decode_nested(BlockId id, int depth);
  Buffer decode_nested(std::span<const BlockRecord> chain, int depth);

  Index& index_;
  PackReader& packs_;
};

}  // namespace ckptfs
