#pragma once

#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

// Writes the update that turns the tensors of `from` into those of `to`, bit for bit, as a new
// file: on the machine if `path` is absolute, and otherwise in the tree. Throws EINVAL unless both
// tags have the same tensors, of the same types and shapes. Returns the size of the file.
uint64_t write_patch(Tree& tree, const Tag& from, const Tag& to, const NameFilter& filter,
                     const std::string& path, const Progress& progress = {});

}  // namespace ckptfs::ops
