#pragma once

#include "vfs/joined/sorting.h"

namespace ckptfs::joined {

// The tensors of a file that is meant to hold whole ones. A torch optimizer's state goes by its
// parameters' names instead of their numbers, if it recorded them. Throws if some tensors could not
// be found, or are only one rank's part.
std::vector<SavedTensor> whole_tensors_in(const SharedFile& file);

}  // namespace ckptfs::joined
