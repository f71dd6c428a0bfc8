#pragma once

#include <string>
#include <vector>

#include "store/options.h"

namespace ckptfs {

// Makes a store that nobody has open fit to open: restores its format file, and rebuilds a lost or
// corrupt index from the journal and the packs. Nothing is deleted; what cannot be used is moved
// to the store's `damaged` folder. Returns what was done, which is nothing for a sound store.
std::vector<std::string> repair_unopened_store(const std::string& path, Os& os);

}  // namespace ckptfs
