// Highway compiles this file once for each target.

#include "codec/matrix.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/matrix.cc"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckptfs::codec::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Doubles = hn::CappedTag<double, 4>;

// A tile of four rows by two vectors stays in registers.
constexpr size_t kTileRows = 4;
constexpr size_t kTileLanes = hn::MaxLanes(Doubles());
constexpr size_t kTileColumns = 2 * kTileLanes;

struct TileRow {
  hn::Vec<Doubles> low;
  hn::Vec<Doubles> high;
};

HWY_INLINE void add_multiple(double factor, const TileRow& row, TileRow& sum) {
  const auto factors = hn::Set(Doubles(), factor);
  sum = {hn::MulAdd(factors, row.low, sum.low), hn::MulAdd(factors, row.high, sum.high)};
}

HWY_INLINE void store_row(const TileRow& row, size_t count, double* out) {
  std::array<double, kTileColumns> spill;
  double* to = count == kTileColumns ? out : spill.data();
  hn::StoreU(row.low, Doubles(), to);
  hn::StoreU(row.high, Doubles(), to + kTileLanes);
  if (to != out) std::copy_n(to, count, out);
}

// Fills `count` columns of `out` from `first` on. `strip` holds those of the right factor.
void multiply_strip(const MatrixView& left, const Matrix& strip, size_t first, size_t count,
                    Matrix& out) {
  const Doubles tag;
  for (size_t top = 0; top < left.rows; top += kTileRows) {
    // A tile that hangs over the end repeats the last row.
    const auto row = [&](size_t offset) { return std::min(top + offset, left.rows - 1); };
    const std::array from{&left.at(row(0), 0), &left.at(row(1), 0), &left.at(row(2), 0),
                          &left.at(row(3), 0)};
    const TileRow zero{hn::Zero(tag), hn::Zero(tag)};
    std::array sums{zero, zero, zero, zero};
    for (size_t k = 0; k < left.columns; ++k) {
      const double* next = strip.data() + k * kTileColumns;
      const TileRow right{hn::LoadU(tag, next), hn::LoadU(tag, next + kTileLanes)};
      add_multiple(from[0][k * left.column_step], right, sums[0]);
      add_multiple(from[1][k * left.column_step], right, sums[1]);
      add_multiple(from[2][k * left.column_step], right, sums[2]);
      add_multiple(from[3][k * left.column_step], right, sums[3]);
    }
    store_row(sums[0], count, &out.row(row(0))[first]);
    store_row(sums[1], count, &out.row(row(1))[first]);
    store_row(sums[2], count, &out.row(row(2))[first]);
    store_row(sums[3], count, &out.row(row(3))[first]);
  }
}

void multiply_matrices(const MatrixView& left, const MatrixView& right, Matrix& out) {
  Matrix strip(right.rows, kTileColumns);
  for (size_t first = 0; first < right.columns; first += kTileColumns) {
    const size_t count = std::min(kTileColumns, right.columns - first);
    for (size_t k = 0; k < right.rows; ++k) {
      double* to = strip.data() + k * kTileColumns;
      if (count == kTileColumns && right.column_step == 1) {
        std::memcpy(to, &right.at(k, first), kTileColumns * sizeof(double));
      } else {
        for (size_t j = 0; j < kTileColumns; ++j) to[j] = j < count ? right.at(k, first + j) : 0;
      }
    }
    multiply_strip(left, strip, first, count, out);
  }
}

}  // namespace ckptfs::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckptfs::codec {

HWY_EXPORT(multiply_matrices);

Matrix product(const MatrixView& left, const MatrixView& right) {
  Matrix out(left.rows, right.columns);
  HWY_DYNAMIC_DISPATCH(multiply_matrices)(left, right, out);
  return out;
}

}  // namespace ckptfs::codec
#endif
