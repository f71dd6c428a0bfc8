#pragma once

// What the codings share that predict a matrix from its base in f32 and then correct it.

#include <array>

#include "codec/codec.h"
#include "codec/element.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

// Values of a matrix and the values that they replace, equal in number. It borrows both.
struct Update {
  BlockShape shape;
  ByteView values;
  ByteView base;

  size_t count() const { return values.size() / size_of(shape.dtype); }
  Rows rows() const { return {shape.row_elements, shape.first_column}; }
  // The whole rows start at this element.
  size_t head() const {
    return std::min(count(), (shape.row_elements - shape.first_column) % shape.row_elements);
  }
  size_t whole_rows() const { return (count() - head()) / shape.row_elements; }
};

// Whether an Update may have this shape: rows of f32, bf16 or f16 that are not too short or long.
bool is_predictable(const BlockShape& shape);

// Evenly spaced rows and columns of an update.
struct Grid {
  size_t first = 0;  // an element
  size_t rows = 0;
  size_t columns = 0;
  size_t row_step = 0;  // in elements
  size_t column_step = 1;
};
// Spreads over the whole rows, and may have none.
Grid sample_grid(const Update& update, size_t most_rows, size_t most_columns);

// Fills `out` with every `step`-th value from element `first` on, exactly.
void widen(DType dtype, ByteView values, size_t first, size_t step, std::span<float> out);
// Rounds `wide` into the block from element `first` on.
void narrow(DType dtype, std::span<const float> wide, MutableBytes block, size_t first);

// The distance from a value of one type to the next that is larger in magnitude.
class Spacing {
 public:
  explicit Spacing(DType dtype);

  double operator()(float value) const {
    const auto binade = std::bit_cast<float>(std::bit_cast<uint32_t>(value) & 0x7f800000);
    const double gap = binade * relative_;
    return gap > least_ ? gap : least_;  // std::max() would keep loops from being vectorized
  }

 private:
  double relative_;
  double least_;
};

// All ones if the exponent field of these f32 bits is from `least` to `most`, else zero.
inline uint32_t exponent_within(uint32_t bits, uint32_t least, uint32_t most) {
  return (bits >> 23 & 0xff) - least <= most - least ? ~0U : 0;
}

// Predictions work on whole groups of this size, which is what the compiler vectorizes.
inline constexpr size_t kPredictionGroup = 256;
using FloatGroup = std::array<float, kPredictionGroup>;
using MaskGroup = std::array<uint32_t, kPredictionGroup>;

inline float masked(float value, uint32_t mask) {
  return std::bit_cast<float>(std::bit_cast<uint32_t>(value) & mask);
}

// Never inlined: -ffast-math would turn "keep this value" into "multiply it by 1", which alters
// NaNs and denormals.
[[gnu::noinline]] void take_where(const MaskGroup& masks, const FloatGroup& from,
                                  FloatGroup& __restrict to);

// Ends `proposal` with the delta from `predicted` to the values. Nothing if no delta pays.
std::optional<Encoded> finish_prediction(Coding coding, Proposal proposal, const Update& update,
                                         ByteView predicted);
// Reads that end. `block` holds the prediction on entry.
void correct_prediction(DType dtype, WireReader& in, MutableBytes block);

}  // namespace ckptfs::codec
