#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include <random>

#include "codec/synthetic.h"

namespace ckptfs::test {

// Each encodes, expects decoding to give the block back, and returns what was encoded.

inline codec::Encoded checked_alone(const codec::BlockShape& shape, const Bytes& block) {
  codec::Encoded encoded = codec::encode_alone(shape, block);
  Bytes decoded(block.size(), 0xa5);
  codec::decode(encoded.coding, shape.dtype, encoded.payload, decoded);
  EXPECT_TRUE(decoded == block) << name_of(encoded.coding);
  EXPECT_LE(encoded.payload.size(), block.size());
  return encoded;
}

inline std::optional<codec::Encoded> checked_delta(const Pair& pair) {
  std::optional<codec::Encoded> encoded = codec::encode_delta(pair.shape, pair.next, pair.base);
  if (encoded) {
    Bytes decoded = pair.base;
    codec::decode(encoded->coding, pair.shape.dtype, encoded->payload, decoded);
    EXPECT_TRUE(decoded == pair.next) << name_of(encoded->coding);
  }
  return encoded;
}

// Runs `check` on each instruction set that this machine has.
template <typename Check>
void on_every_target(Check check) {
  for (const int64_t target : hwy::SupportedAndGeneratedTargets()) {
    SCOPED_TRACE(hwy::TargetName(target));
    hwy::SetSupportedTargetsForTest(target);
    check();
  }
  hwy::SetSupportedTargetsForTest(0);
}

// Overwrites some values with zeros, denormals, infinities, NaNs and the ends of integer ranges.
void plant_special_values(DType dtype, size_t count, std::mt19937_64& random, Bytes& values);

// A pair of any type, size, density and row layout, with special values.
Pair arbitrary_pair(uint64_t seed);

// JSON text whose content moves by a few bytes from base to next.
Pair moved_text(size_t size);

}  // namespace ckptfs::test
