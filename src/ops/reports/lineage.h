#pragma once

#include "checkpoint/latest.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

// A tag and where it came from.
struct Descent {
  checkpoint::FoundTag checkpoint;
  std::optional<Provenance> provenance;
  // The first input of the command that made it. For a trainer's save, the tag that the packer
  // found nearest; failing that, the step before it. It may lie outside the folder.
  std::optional<std::string> base;
  // The places in the list of its base and its other inputs.
  std::vector<size_t> parents;
  std::string series;  // equal for neighbours whose names differ only in their step
  bool is_weights_only = false;
  std::map<std::string, std::string> unclassified;  // as in ThinningRecord
};

// The tags at or under `path`, with those whose weights were kept, oldest first. Reads metadata
// only.
std::vector<Descent> trace_lineage(Tree& tree, const std::string& path);

// The places of all tags in their order, except that each comes after its parents. Tags that were
// replaced by their own descendants can form a circle, which is cut somewhere.
std::vector<size_t> parents_first(const std::vector<Descent>& tags);

}  // namespace ckptfs::ops
