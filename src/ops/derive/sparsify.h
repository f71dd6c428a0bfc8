#pragma once

#include "ops/tensors/chunk_runner.h"
#include "ops/tensors/name_filter.h"

namespace ckptfs::ops {

struct SparsifyOptions {
  std::string base;
  std::string target;
  std::string into;
  double density = 1;  // from 0 to 1
  NameFilter filter;
  StageProgress progress;
};

// About the chosen float tensors; those that share storage count once.
struct SparsifyReport {
  uint64_t values = 0;
  uint64_t differing = 0;  // those that could move
  uint64_t moved = 0;
  uint64_t non_finite = 0;  // differences that are NaN or infinite, which the norms leave out
  double update_l2 = 0;     // of target - base
  double error_l2 = 0;      // of target - result
  double error_max_abs = 0;
  std::vector<std::string> remarks;

  double relative_error() const { return update_l2 > 0 ? error_l2 / update_l2 : 0; }
};

// Makes a copy of the base in which density * values, rounded to nearest, take the target's value:
// those that it moves furthest, over all tensors together. Of equal moves, the earliest are taken.
// A move to or from NaN counts as the furthest.
SparsifyReport sparsify_tag(Tree& tree, const SparsifyOptions& options);

}  // namespace ckptfs::ops
