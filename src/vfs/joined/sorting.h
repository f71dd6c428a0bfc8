#pragma once

// Tells a model's tensors from the optimizer's by the keys that trainers save them under.
// docs/sharded.md has the rules.

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

struct SavedTensor {
  Tensor tensor;
  std::vector<formats::Key> path;  // empty when its name is the only key
};

// The part that a file or folder holds, going by its name. None for bookkeeping such as
// "rng_state.pth".
std::optional<Part> part_for_file_name(std::string_view name);

// Adds each tensor to its set, under the name that it has there, and leaves bookkeeping out.
// `usual` takes those whose keys say nothing.
void sort_into(Checkpoint& checkpoint, std::vector<SavedTensor> tensors, Part usual);

}  // namespace ckptfs::joined
