#pragma once

#include "ops/updates/edit.h"
#include "ops/updates/update_files.h"

namespace ckptfs::ops {

// The arithmetic that merges an adapter into one tensor, in the order of these members. Every
// tensor counts as a matrix whose rows are its first axis. The caller has checked that shapes fit.
struct AdapterRecipe {
  TagTensor target;
  std::optional<UpdateTensor> start;  // in place of the target's own values

  // Adds scale * (b @ a), or its transpose; or without `a`, scale * b.
  std::optional<UpdateTensor> a;
  std::optional<UpdateTensor> b;
  bool transposed = false;
  double scale = 1;

  // Multiplies each slice along the axis 0 or 1 by its factor.
  std::optional<UpdateTensor> factors;
  size_t axis = 0;
  bool normalizes = false;  // DoRA: the factors are the lengths that the slices get
};

inline constexpr uint64_t kMostHeldFactorValues = uint64_t{1} << 22;

// Computes in double and rounds once. It holds up to `most_held` values of each of `a` and `b`.
// Throws ENOTSUP for a quantized target.
Edit merge_edit(AdapterRecipe recipe, uint64_t most_held = kMostHeldFactorValues);

}  // namespace ckptfs::ops
