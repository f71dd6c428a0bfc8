#pragma once

#include "ops/derive/lineup.h"
#include "ops/derive/merge.h"

namespace ckptfs::ops {

// `target` becomes the sum of the weighted terms, divided by the sum of their weights.
struct MergeRecipe {
  struct Term {
    TagTensor tensor;
    double weight = 1;
  };
  TagTensor target;
  std::vector<Term> terms;
};

// It borrows from its lineup.
struct MergePlan {
  std::vector<MergeRecipe> recipes;
  MergeReport report;
};

MergePlan plan_mean(Lineup& lineup, std::span<const double> weights);
// The lineup is ours, theirs and the base. It reads each tensor as far as its first difference.
MergePlan plan_three_way(Lineup& lineup, std::span<const MergeRule> rules);

}  // namespace ckptfs::ops
