#pragma once

#include "ops/tensors/chunk_runner.h"
#include "ops/tensors/name_filter.h"

namespace ckptfs::ops {

// What becomes of a tensor that both sides changed.
enum class MergeStrategy : uint8_t { ours, theirs, base, average, add };

struct MergeRule {
  std::string glob;
  MergeStrategy strategy;
};

struct MergeOptions {
  std::vector<std::string> inputs;  // with a base, exactly two: ours and theirs
  std::string into;
  // For a mean: one for each input, with a sum that is not zero. They are divided by that sum.
  std::vector<double> weights;
  std::optional<std::string> base;
  std::vector<MergeRule> rules;  // the first that matches a tensor's name counts
  NameFilter filter;
  std::string note;  // for the provenance
  StageProgress progress;
};

struct MergeConflict {
  std::string file;
  std::string name;
};

// It counts chosen tensors; those that share storage count once.
struct MergeReport {
  uint64_t combined = 0;                 // computed from several tags
  uint64_t taken = 0;                    // from one tag other than the first
  uint64_t kept = 0;                     // as in the first
  std::vector<MergeConflict> conflicts;  // if there are any, nothing was written
  std::vector<std::string> remarks;
};

// Makes a copy of the first input whose float tensors are merged in double and rounded once.
MergeReport merge_tags(Tree& tree, const MergeOptions& options);

// The weights of an average that starts at the first of `count` inputs and then takes
// average = decay * average + (1 - decay) * next.
std::vector<double> moving_average_weights(size_t count, double decay);

}  // namespace ckptfs::ops
