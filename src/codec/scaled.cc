#include "codec/scaled.h"

#include <cmath>

#include "base/error.h"
#include "codec/dense.h"

namespace ckptfs::codec {
namespace {

enum class Axis : uint8_t { rows = 0, columns = 1 };

constexpr size_t kScaleSampleSide = 16;
constexpr double kScaleNanosPerValue = 0.9;
// Exponent fields. A product of two such numbers is neither denormal nor infinite.
constexpr uint32_t kLeastScaledExponent = 64;
constexpr uint32_t kMostScaledExponent = 190;

uint32_t scalable(float value) {
  return exponent_within(std::bit_cast<uint32_t>(value), kLeastScaledExponent, kMostScaledExponent);
}

// The scales that round each base of a row or a column to its value.
struct ScaleRange {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;

  // `slack` is in units of the value's spacing.
  void admit(float value, float base, const Spacing& spacing, double slack = 0.5) {
    if ((scalable(value) & scalable(base)) == 0) return;
    // Below a power of two, values lie twice as close.
    const auto below = std::bit_cast<float>(std::bit_cast<uint32_t>(value) - 1);
    const double inverse = std::copysign(1.0F, value) / static_cast<double>(base);
    const double least = (std::abs(value) - slack * spacing(below)) * inverse;
    const double most = (std::abs(value) + slack * spacing(value)) * inverse;
    low = std::max(low, std::min(least, most));
    high = std::min(high, std::max(least, most));
  }
  bool is_empty() const { return low > high; }
  bool has(double scale) const { return low <= scale && scale <= high; }

  // The one with the fewest digits, which is the cheapest to store.
  float choice() const {
    constexpr double kMostOverlap = 1.0 / 16;
    if (has(1) || low - high > kMostOverlap * std::abs(low)) return 1;
    const auto middle = static_cast<float>(std::clamp((low + high) / 2, -0x1p63, 0x1p63));
    for (unsigned zeros = 16; zeros > 0 && !is_empty(); zeros -= 8) {
      const uint32_t bits = std::bit_cast<uint32_t>(middle) + (1U << (zeros - 1));
      const auto brief = std::bit_cast<float>(bits >> zeros << zeros);
      if (low < brief && brief < high) return brief;
    }
    return middle;
  }
};

// A base that was itself scaled and rounded fits only loosely.
struct ScaleEvidence {
  ScaleRange tight;
  ScaleRange loose;

  int vote() const {
    constexpr int kAgainst = -2;
    if (tight.has(1)) return 0;
    return !tight.is_empty() || (!loose.is_empty() && !loose.has(1)) ? 1 : kAgainst;
  }
};

std::optional<Axis> scaled_axis(const Update& update) {
  constexpr int kFewestVotes = 3;
  const Grid grid = sample_grid(update, kScaleSampleSide, kScaleSampleSide);
  const Spacing spacing(update.shape.dtype);
  std::array<ScaleEvidence, kScaleSampleSide> rows;
  std::array<ScaleEvidence, kScaleSampleSide> columns;
  std::array<float, kScaleSampleSide> values{};
  std::array<float, kScaleSampleSide> base{};
  for (size_t i = 0; i < grid.rows; ++i) {
    const size_t first = grid.first + i * grid.row_step;
    widen(update.shape.dtype, update.values, first, grid.column_step, values);
    widen(update.shape.dtype, update.base, first, grid.column_step, base);
    for (size_t j = 0; j < kScaleSampleSide; ++j) {
      for (ScaleEvidence* line : {&rows[i], &columns[j]}) {
        line->tight.admit(values[j], base[j], spacing);
        line->loose.admit(values[j], base[j], spacing, 1.5);
      }
    }
  }
  int for_rows = 0;
  int for_columns = 0;
  for (const ScaleEvidence& row : rows) for_rows += row.vote();
  for (const ScaleEvidence& column : columns) for_columns += column.vote();
  if (grid.rows < kFewestVotes || std::max(for_rows, for_columns) < kFewestVotes) return {};
  return for_rows >= for_columns ? Axis::rows : Axis::columns;
}

size_t scale_count(Axis axis, const Rows& rows, size_t count) {
  return axis == Axis::rows ? rows.count(count) : rows.length;
}

// Calls visit(first element, count, first scale) for pieces of rows that fit a FloatGroup.
template <typename Visit>
void for_each_row_piece(Axis axis, const Rows& rows, size_t count, Visit visit) {
  for (size_t first = 0; first < count;) {
    const size_t row = rows.of(first);
    const size_t size = std::min(kPredictionGroup, rows.end(row, count) - first);
    visit(first, size, axis == Axis::rows ? row : (first + rows.first_column) % rows.length);
    first += size;
  }
}

std::vector<float> fit_scales(const Update& update, Axis axis) {
  const Spacing spacing(update.shape.dtype);
  std::vector<ScaleRange> ranges(scale_count(axis, update.rows(), update.count()));
  FloatGroup values;
  FloatGroup base;
  for_each_row_piece(
      axis, update.rows(), update.count(), [&](size_t first, size_t size, size_t at) {
        widen(update.shape.dtype, update.values, first, 1, std::span(values).first(size));
        widen(update.shape.dtype, update.base, first, 1, std::span(base).first(size));
        for (size_t i = 0; i < size; ++i) {
          ranges[axis == Axis::rows ? at : at + i].admit(values[i], base[i], spacing);
        }
      });
  std::vector<float> scales(ranges.size());
  std::ranges::transform(ranges, scales.begin(), &ScaleRange::choice);
  return scales;
}

void scale_block(DType dtype, Axis axis, const Rows& rows, std::span<const float> scales,
                 MutableBytes block) {
  FloatGroup values{};
  FloatGroup by{};
  const size_t count = block.size() / size_of(dtype);
  for_each_row_piece(axis, rows, count, [&](size_t first, size_t size, size_t at) {
    widen(dtype, block, first, 1, std::span(values).first(size));
    if (axis == Axis::rows) {
      by.fill(scales[at]);
    } else {
      std::copy_n(&scales[at], size, by.begin());
    }
    FloatGroup scaled;
    MaskGroup masks;
    for (size_t i = 0; i < kPredictionGroup; ++i) {
      masks[i] = scalable(values[i]) & scalable(by[i]);
      scaled[i] = masked(values[i], masks[i]) * masked(by[i], masks[i]);
    }
    take_where(masks, scaled, values);
    narrow(dtype, std::span(values).first(size), block, first);
  });
}

MutableBytes bytes_of_scales(std::vector<float>& scales) {
  return {reinterpret_cast<uint8_t*>(scales.data()), scales.size() * sizeof(float)};
}

}  // namespace

bool looks_scaled(const Update& update) {
  return scaled_axis(update).has_value();
}

std::optional<Encoded> encode_scaled(const Update& update) {
  const std::optional<Axis> axis = scaled_axis(update);
  if (!axis) return std::nullopt;
  std::vector<float> scales = fit_scales(update, *axis);
  Buffer predicted(update.base.size());
  copy_bytes(update.base, predicted.data());
  scale_block(update.shape.dtype, *axis, update.rows(), scales, predicted.span());

  Proposal proposal{.nanos = kScaleNanosPerValue * static_cast<double>(update.count())};
  proposal.out.number(static_cast<uint8_t>(*axis));
  proposal.out.number(update.shape.row_elements - 1);
  proposal.out.number(update.shape.first_column);
  proposal.append(propose_dense(element_of(DType::f32), bytes_of_scales(scales)));
  return finish_prediction(Coding::scaled, std::move(proposal), update, predicted.view());
}

void apply_scaled(DType dtype, WireReader& in, MutableBytes block) {
  const auto axis = static_cast<Axis>(read_at_most(in, 1, "the axis of scales"));
  Rows rows{.length = 1 + read_at_most(in, kBlockElements - 1, "a row's length")};
  rows.first_column = read_at_most(in, rows.length - 1, "a column");
  if (!is_predictable({dtype, rows.length})) fail_damaged("these rows cannot have scales");
  std::vector<float> scales(scale_count(axis, rows, block.size() / size_of(dtype)));
  read_dense(element_of(DType::f32), in, bytes_of_scales(scales));
  scale_block(dtype, axis, rows, scales, block);
  correct_prediction(dtype, in, block);
}

}  // namespace ckptfs::codec
