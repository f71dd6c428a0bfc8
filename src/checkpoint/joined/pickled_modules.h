#pragma once

#include "checkpoint/joined/saved_tensors.h"

namespace ckptfs::checkpoint {

// For a file that holds whole torch modules: gives their tensors the names that state_dict() would,
// and drops those that it leaves out. `root` is the saved object.
void name_as_state_dict(const formats::pickle::Value& root, std::vector<SavedTensor>& tensors);

}  // namespace ckptfs::checkpoint
