#include "codec/low_rank.h"

#include <cmath>

#include "base/error.h"
#include "codec/bits.h"

namespace ckptfs::codec {
namespace {

// With these limits no sum is denormal or overflows, so flushing to zero changes nothing.
constexpr int kLeastProductExponent = -100;
constexpr int kMostProductExponent = 40;
constexpr uint32_t kLeastAddedExponent = 32;  // an exponent field

constexpr size_t kProductTileRows = 32;
constexpr double kNanosPerMultiplyAdd = 0.13;
constexpr double kNanosPerPredictedValue = 1.1;
constexpr double kNanosPerFactorValue = 2;

// One row of a factor. It borrows its bits.
struct Component {
  unsigned width = 0;
  unsigned shift = 0;
  ByteView bits;
};
using Components = std::vector<Component>;

void write_components(const Matrix& factor, WireWriter& out) {
  Bytes room(factor.columns() * sizeof(uint32_t) + sizeof(uint64_t));
  for (size_t k = 0; k < factor.rows(); ++k) {
    uint64_t used = 0;
    uint64_t magnitudes = 0;
    for (const double number : factor.row(k)) {
      const auto whole = static_cast<int64_t>(number);
      used |= whole;
      magnitudes |= whole < 0 ? ~whole : whole;
    }
    const unsigned shift = used == 0 ? 0 : std::countr_zero(used);
    const unsigned width = used == 0 ? 0 : width_of(magnitudes >> shift) + 1;
    BitWriter bits(room.data());
    for (const double number : factor.row(k)) {
      bits.put((static_cast<int64_t>(number) >> shift) + (int64_t{1} << width >> 1), width);
    }
    out.number(width);
    out.number(shift);
    out.raw(bits.bytes());
  }
}

Components read_components(WireReader& in, size_t rank, size_t length, unsigned most_bits) {
  Components components(rank);
  for (Component& component : components) {
    component.width = read_at_most(in, most_bits, "a factor's width");
    component.shift = read_at_most(in, most_bits - component.width, "a factor's shift");
    component.bits = in.raw(divide_up(length * component.width, 8));
  }
  return components;
}

Matrix unpack_columns(const Components& components, size_t first, size_t count) {
  Matrix part(components.size(), count);
  for (size_t k = 0; k < components.size(); ++k) {
    const auto [width, shift, bits] = components[k];
    BitReader in{bits, first * width};
    const int64_t bias = int64_t{1} << width >> 1;
    for (double& number : part.row(k)) {
      number = static_cast<double>((static_cast<int64_t>(in.take(width)) - bias) << shift);
    }
  }
  return part;
}

struct Factors {
  Rows rows;
  int exponent = 0;
  Components left;
  Components right;
};

Factors read_factors(WireReader& in, size_t count, ByteView right_factor) {
  Factors factors;
  WireReader shared(right_factor);
  const size_t rank = 1 + read_at_most(shared, kHighestRank - 1, "a rank");
  Rows& rows = factors.rows;
  rows.length = 1 + read_at_most(shared, kBlockElements - 1, "a row's length");
  factors.right = read_components(shared, rank, rows.length, kRightFactorBits);
  rows.first_column = read_at_most(in, rows.length - 1, "a column");
  factors.exponent = kLeastProductExponent +
                     static_cast<int>(read_at_most(in, kMostProductExponent - kLeastProductExponent,
                                                   "a product's exponent"));
  factors.left = read_components(in, rank, rows.count(count), left_factor_bits(rank));
  return factors;
}

// Two roundings: of each exact sum to f32, and of the addition. The multiplication is exact, so
// fusing it with the addition changes nothing.
void add_sums(DType dtype, std::span<const double> sums, float unit, MutableBytes block,
              size_t first) {
  std::array<double, kPredictionGroup> padded;
  FloatGroup values;
  const double* terms = sums.data();
  if (sums.size() < kPredictionGroup) {
    std::fill(std::copy_n(terms, sums.size(), padded.begin()), padded.end(), 0);
    std::fill(values.begin() + sums.size(), values.end(), 0);
    terms = padded.data();
  }
  widen(dtype, block, first, 1, std::span(values).first(sums.size()));
  FloatGroup added;
  MaskGroup finite;
  for (size_t i = 0; i < kPredictionGroup; ++i) {
    const auto bits = std::bit_cast<uint32_t>(values[i]);
    finite[i] = exponent_within(bits, 0, 254);
    added[i] = masked(values[i], exponent_within(bits, kLeastAddedExponent, 254)) +
               static_cast<float>(terms[i]) * unit;
  }
  take_where(finite, added, values);
  narrow(dtype, std::span(values).first(sums.size()), block, first);
}

// Works tile by tile, so that it stays in the cache however wide the matrix is.
void add_product(DType dtype, const Factors& factors, MutableBytes block) {
  const Rows& rows = factors.rows;
  const size_t count = block.size() / size_of(dtype);
  const float unit = std::ldexp(1.0F, factors.exponent);
  const Matrix left = unpack_columns(factors.left, 0, rows.count(count));
  for (size_t column = 0; column < rows.length; column += kPredictionGroup) {
    const size_t width = std::min(kPredictionGroup, rows.length - column);
    const Matrix right = unpack_columns(factors.right, column, width);
    for (size_t top = 0; top < left.columns(); top += kProductTileRows) {
      const size_t height = std::min(kProductTileRows, left.columns() - top);
      const Matrix sums = product(left.view().some_columns(top, height).transposed(), right.view());
      for (size_t i = 0; i < height; ++i) {
        // Counted from the start of the first row, which may lie before the block.
        const size_t start = (top + i) * rows.length + column;
        const size_t begin = std::max(start, rows.first_column);
        const size_t end = std::min(start + width, rows.first_column + count);
        if (begin >= end) continue;
        add_sums(dtype, sums.row(i).subspan(begin - start, end - begin), unit, block,
                 begin - rows.first_column);
      }
    }
  }
}

}  // namespace

unsigned left_factor_bits(size_t rank) {
  return 30 - width_of(rank - 1);
}

std::optional<Bytes> write_right_factor(const Matrix& right) {
  WireWriter out;
  out.number(right.rows() - 1);
  out.number(right.columns() - 1);
  write_components(right, out);
  Bytes bytes = out.take();
  const size_t elements = divide_up(bytes.size(), size_of(kRightFactorType));
  if (elements > kBlockElements) return std::nullopt;
  bytes.resize(elements * size_of(kRightFactorType));
  return bytes;
}

std::optional<Encoded> write_low_rank(const Update& update, const Matrix& left, int exponent,
                                      ByteView right_factor) {
  if (exponent < kLeastProductExponent || exponent > kMostProductExponent) return std::nullopt;
  const auto rank = static_cast<double>(left.rows());
  Proposal proposal;
  proposal.nanos = (kNanosPerPredictedValue + kNanosPerMultiplyAdd * rank) *
                       static_cast<double>(update.count()) +
                   kNanosPerFactorValue * rank *
                       static_cast<double>(update.shape.row_elements + left.columns()) +
                   nanos::kPerLz4Byte * static_cast<double>(right_factor.size());
  proposal.out.number(update.shape.first_column);
  proposal.out.number(exponent - kLeastProductExponent);
  write_components(left, proposal.out);

  Buffer predicted(update.base.size());
  copy_bytes(update.base, predicted.data());
  WireReader in(proposal.out.bytes());
  apply_low_rank(update.shape.dtype, in, predicted.span(), right_factor);
  return finish_prediction(Coding::low_rank, std::move(proposal), update, predicted.view());
}

void apply_low_rank(DType dtype, WireReader& in, MutableBytes block, ByteView right_factor) {
  const Factors factors = read_factors(in, block.size() / size_of(dtype), right_factor);
  if (!is_predictable({dtype, factors.rows.length})) fail_damaged("these rows cannot have factors");
  add_product(dtype, factors, block);
  correct_prediction(dtype, in, block);
}

}  // namespace ckptfs::codec
