#pragma once

#include "store/health.h"
#include "store/packs/block_decoder.h"

namespace ckptfs {

// Decodes blocks, and fetches each link of a chain that the packs no longer give. It writes
// nothing. Thread-safe. It borrows the index and the reader.
class Healer {
 public:
  Healer(Index& index, PackReader& packs, FetchBlock fetch)
      : index_(index), packs_(packs), fetch_(std::move(fetch)) {}

  // Throws what BlockDecoder does if no remote helps.
  Buffer decode(BlockId id) const { return decode_nested(id, 0); }

 private:
  Buffer decode_nested(BlockId id, int depth) const;
  Buffer decode_over_healed_base(const BlockRecord& record, int depth) const;

  Index& index_;
  PackReader& packs_;
  const FetchBlock fetch_;
};

}  // namespace ckptfs
