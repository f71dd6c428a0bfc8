#pragma once

#include "checkpoint/thinning/record.h"

namespace ckptfs::ops {

struct ThinOptions {
  uint32_t keep_state = 0;  // the newest complete tags of each folder that stay whole
  uint64_t keep_every = 0;  // so do those whose step is a multiple of this, unless it is 0
  bool dry_run = false;
  Progress progress;
};

struct ThinnedTag {
  std::string path;
  std::string why_whole;  // "" if it is thinned
  std::string failure;    // what kept it from being thinned, or ""
  checkpoint::ThinningRecord record;
  uint64_t lost_bytes = 0;  // of its size in a plain folder
};

struct ThinReport {
  std::vector<ThinnedTag> tags;  // oldest first
  // What the store holds for the dropped files alone. Weights that lay in them, or were casts of
  // them, will take some of it back.
  uint64_t freed_bytes = 0;
};

// Leaves the older tags at or under `folder` with only their weights. Each tag changes whole or not
// at all, and what it loses goes to the trash. Safe beside writers.
ThinReport thin(Tree& tree, const std::string& folder, const ThinOptions& options);

}  // namespace ckptfs::ops
