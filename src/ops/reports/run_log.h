#pragma once

#include "ops/reports/change_estimate.h"
#include "ops/reports/lineage.h"

namespace ckptfs::ops {

struct NonFiniteTensor {
  std::string file;
  std::string name;
  uint64_t nan = 0;
  uint64_t inf = 0;
};

struct TagFigures {
  uint64_t logical_bytes = 0;
  // The stored size of the blocks that it needs and that neither its base nor an earlier tag does.
  uint64_t added_bytes = 0;
  uint64_t pending_bytes = 0;            // of its files that are not packed yet
  uint64_t remote_bytes = 0;             // of those that are only on a remote
  std::optional<ChangeEstimate> change;  // from its base, if it has one and any tensors
  std::vector<LayerChange> layers;
  std::string problem;  // why figures are missing, if the tag could not be read
};

struct BlowUp {
  size_t tag = 0;
  std::vector<NonFiniteTensor> tensors;
};

struct RunLog {
  std::vector<Descent> tags;        // oldest first
  std::vector<TagFigures> figures;  // one for each tag
  std::optional<BlowUp> blow_up;    // the first
};

struct RunLogOptions {
  NameFilter filter;  // for changes and the search for NaN; sizes are always of whole tags
  bool exact = false;
  bool by_layer = false;
  bool check_finite = false;
};

// Holds two tags open at a time. A tag that cannot be read gets a `problem`, but fails a search
// for NaN. Throws ENOENT for an include pattern that matches nothing in any tag.
RunLog log_run(Tree& tree, const std::string& path, const RunLogOptions& options,
               const Progress& progress = {});

}  // namespace ckptfs::ops
