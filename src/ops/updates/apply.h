#pragma once

#include "ops/tensors/name_filter.h"
#include "ops/updates/edit.h"

namespace ckptfs::ops {

struct ApplyOptions {
  NameFilter filter;
  std::optional<SparseMode> mode;     // for a sparse update that does not state its own
  std::optional<std::string> tensor;  // for one .npz file; by default the file's name
  Progress checking;                  // a patch's base
  Progress applying;
  Progress packing;
};

struct AppliedTensor {
  std::string file;
  std::string name;
};

struct ApplyReport {
  std::string kind;  // "sparse", "patch", "lora" or "ia3"
  std::vector<AppliedTensor> tensors;
  std::vector<std::string> remarks;
};

// Makes the tag `destination`, whole or not at all. `update` is on the machine if it is absolute,
// and otherwise in the tree.
ApplyReport apply_update(Tree& tree, const std::string& base, const std::string& update,
                         const std::string& destination, const ApplyOptions& options = {});

}  // namespace ckptfs::ops
