#pragma once

// Made-up weights before and after some training. They come out the same on every machine.

#include "codec/codec.h"

namespace ckptfs::test {

struct Training {
  DType dtype = DType::f32;
  size_t count = codec::kBlockElements;
  double step = 0.02;  // its typical size, relative to a typical weight
  double touched = 1;  // the share of values, or of rows, that take a step
  size_t row = 0;      // if set, whole rows step, each by a size of its own
  uint64_t seed = 1;
};

struct Pair {
  codec::BlockShape shape;
  Bytes base;
  Bytes next;
};

Pair train(const Training& training);
// A bf16 pair held in f32.
Pair widened(const Pair& pair);

}  // namespace ckptfs::test
