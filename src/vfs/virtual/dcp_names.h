#pragma once

#include "vfs/virtual/parameter_file.h"

namespace ckptfs {

// A .distcp file of torch does not hold its tensors' names. If `source` is one, called `name` in
// `directory`, this takes them from the metadata beside it. Missing or unreadable metadata changes
// nothing. Returns the identity of the metadata that was used, or 0.
uint64_t add_dcp_names(Tree& tree, Ino directory, std::string_view name, TensorSource& source);

}  // namespace ckptfs
