// Highway compiles this file once for each target, and the compiler vectorizes the loops.

#include "codec/row_sums.h"

#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/row_sums.cc"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckptfs::codec::HWY_NAMESPACE {

// Rounding to a spacing adds this much of its square to the variance.
constexpr double kRoundingVariance = 1.0 / 12;

std::pair<double, double> measure_row(const float* values, const float* base, Spacing spacing,
                                      double* changes, double* variances, size_t count) {
  double variance_sum = 0;
  double change_sum = 0;
#pragma omp simd reduction(+ : variance_sum, change_sum)
  for (size_t i = 0; i < count; ++i) {
    const double change = static_cast<double>(values[i]) - base[i];
    const double gap = spacing(values[i]);
    const double variance = gap * gap * kRoundingVariance;
    const bool counts = std::abs(change) < HUGE_VAL;
    const double counted = counts ? change : 0;
    changes[i] = counted;
    variances[i] = counts ? variance : HUGE_VAL;
    variance_sum += counts ? variance : 0;
    change_sum += counted * counted;
  }
  return {variance_sum, change_sum};
}

double invert_row(double* numbers, double floor, size_t count) {
  double sum = 0;
#pragma omp simd reduction(+ : sum)
  for (size_t i = 0; i < count; ++i) {
    numbers[i] = 1 / (numbers[i] + floor);
    sum += numbers[i];
  }
  return sum;
}

void multiply_rows(const double* a, const double* b, double* out, size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) out[i] = a[i] * b[i];
}

void add_row(const double* row, double factor, double* sum, size_t count) {
#pragma omp simd
  for (size_t i = 0; i < count; ++i) sum[i] += factor * row[i];
}

double fit_row(const double* moves, const double* error, const double* weights, size_t count) {
  double slope = 0;
  double curvature = 0;
#pragma omp simd reduction(+ : slope, curvature)
  for (size_t i = 0; i < count; ++i) {
    const double weighted = weights[i] * moves[i];
    slope += weighted * error[i];
    curvature += weighted * moves[i];
  }
  return slope / curvature;
}

}  // namespace ckptfs::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckptfs::codec {

HWY_EXPORT(measure_row);
HWY_EXPORT(invert_row);
HWY_EXPORT(multiply_rows);
HWY_EXPORT(add_row);
HWY_EXPORT(fit_row);

std::pair<double, double> measure_changes(std::span<const float> values,
                                          std::span<const float> base, const Spacing& spacing,
                                          Row changes, Row variances) {
  return HWY_DYNAMIC_DISPATCH(measure_row)(values.data(), base.data(), spacing, changes.data(),
                                           variances.data(), values.size());
}

double invert_each(Row numbers, double floor) {
  return HWY_DYNAMIC_DISPATCH(invert_row)(numbers.data(), floor, numbers.size());
}

void multiply_each(ConstRow a, ConstRow b, Row out) {
  HWY_DYNAMIC_DISPATCH(multiply_rows)(a.data(), b.data(), out.data(), out.size());
}

void add_multiple(ConstRow row, double factor, Row sum) {
  HWY_DYNAMIC_DISPATCH(add_row)(row.data(), factor, sum.data(), sum.size());
}

double best_multiple(ConstRow moves, ConstRow error, ConstRow weights) {
  return HWY_DYNAMIC_DISPATCH(fit_row)(moves.data(), error.data(), weights.data(), moves.size());
}

}  // namespace ckptfs::codec
#endif
