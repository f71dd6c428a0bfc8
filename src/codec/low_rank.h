#pragma once

// The format of updates that add a product of two thin factors, as a merged LoRA adapter does.
// The right factor is a block of its own, which many blocks of a matrix share. Thread-safe.

#include "codec/matrix.h"
#include "codec/prediction.h"

namespace ckptfs::codec {

inline constexpr size_t kHighestRank = 128;
// Of the widest type, so that the most fits in one block.
inline constexpr DType kRightFactorType = DType::u64;

// Factors hold whole numbers of so many bits, sign included, that their product is exact.
inline constexpr unsigned kRightFactorBits = 25;
unsigned left_factor_bits(size_t rank);

// A factor has one row for each unit of rank. Nothing if it is too large for a block.
std::optional<Bytes> write_right_factor(const Matrix& right);

// The update is near left' * right * 2^exponent. `left` has a column for each row of the block.
// Nothing if the exponent is out of range, or the prediction is of no use.
std::optional<Encoded> write_low_rank(const Update& update, const Matrix& left, int exponent,
                                      ByteView right_factor);
// `block` holds the base on entry.
void apply_low_rank(DType dtype, WireReader& in, MutableBytes block, ByteView right_factor);

}  // namespace ckptfs::codec
