#pragma once

// The loops over single rows that fitting factors spends its time in. They run on the best vector
// unit at hand, so their rounding varies, and no decoder may use them. Thread-safe. The rows of one
// call are equally long and do not overlap.

#include <span>

#include "codec/prediction.h"

namespace ckptfs::codec {

using Row = std::span<double>;
using ConstRow = std::span<const double>;

// Fills in each value's change, and the variance that rounding adds to it. One that is not finite
// gets 0 and infinity. Returns the sums of those variances and of the squared changes, over the
// others.
std::pair<double, double> measure_changes(std::span<const float> values,
                                          std::span<const float> base, const Spacing& spacing,
                                          Row changes, Row variances);
// Makes each number 1 / (number + floor), and returns their sum.
double invert_each(Row numbers, double floor);
void multiply_each(ConstRow a, ConstRow b, Row out);
void add_multiple(ConstRow row, double factor, Row sum);
// The multiple of `moves` that comes nearest to `error` by weighted least squares.
double best_multiple(ConstRow moves, ConstRow error, ConstRow weights);

}  // namespace ckptfs::codec
