#pragma once

// Finds the factors of low-rank updates. Thread-safe.

#include "codec/low_rank.h"

namespace ckptfs::codec {

// How many rows a test of the rank samples. It sees ranks of up to two thirds of that.
inline constexpr size_t kQuickRankRows = 24;
inline constexpr size_t kThoroughRankRows = kHighestRank * 3 / 2;

// The rank of a sample of the update, if nothing but rounding lies beyond it.
std::optional<size_t> sampled_rank(const Update& update, size_t rows);

// Immutable.
class RightFactor {
 public:
  // `update` may span many blocks, and should have several times as many rows as `rank_seen`.
  static std::optional<RightFactor> fit(const Update& update, size_t rank_seen);

  // A block of kRightFactorType, which decoding needs as its `extra`.
  ByteView block() const { return block_; }
  // Codes one block of the same matrix.
  std::optional<Encoded> encode(const Update& update) const;

 private:
  Bytes block_;
  int exponent_ = 0;  // basis_ is the stored factor times two to this power
  Matrix basis_;
  Matrix inverse_;
};

}  // namespace ckptfs::codec
