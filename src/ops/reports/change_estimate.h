#pragma once

#include "base/thread_pool.h"
#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"

// How much a tag differs from its base, from a sample of the blocks that they do not share. The
// same inputs give the same sample.
namespace ckptfs::ops {

struct ChangeEstimate {
  uint64_t values = 0;
  double share = 0;  // of values that changed; all of an added or reshaped tensor did
  // The L2 norm of the change over that of the base's values. Missing if those are all zero.
  std::optional<double> relative_l2;
  bool is_exact = true;  // speaks of `share`
  bool met_non_finite = false;
};

struct LayerChange {
  std::string layer;
  ChangeEstimate change;
};

// It borrows everything.
struct ChangeSampling {
  const NameFilter& filter;
  // The most blocks' worth of values to decode for each result; 0 decodes all that differ.
  uint64_t blocks;
  ThreadPool& pool;
  const Progress& progress;
};

ChangeEstimate estimate_change(Tree& tree, const Tag& base, const Tag& tag,
                               const ChangeSampling& sampling);
// One result for each layer of the weights, and one for each other role.
std::vector<LayerChange> estimate_layer_changes(const Tag& base, const Tag& tag,
                                                const ChangeSampling& sampling);

}  // namespace ckptfs::ops
