#pragma once

#include "codec/binades.h"

namespace ckptfs::codec {

// Decodes sparse deltas that follow one another in a chain, as decode() would, but searches the
// block for its small values only once. Between two calls nothing else may change the block: start
// a new run if it does. For one thread.
class SparseRun {
 public:
  void decode(DType dtype, ByteView payload, MutableBytes block);

 private:
  DType dtype_ = DType::bytes;
  size_t size_ = 0;
  SmallValues small_;
};

}  // namespace ckptfs::codec
