#pragma once

// Moves all that a folder of this machine holds into the top of a tree, at the same paths.

#include "ops/host/copy.h"

namespace ckptfs::ops {

// Throws what would stop it half way, as far as that can be told: a file that is open for writing,
// one that cannot be read or removed, and a name that the tree has for something else. It changes
// nothing.
void require_adoptable(Tree& tree, const std::string& folder);

// An original is removed only once its copy is durable and has been read back equal, a tag at a
// time. After a failure or a kill, each file is whole in one place or both, and another call goes
// on.
CopyReport adopt(Tree& tree, const std::string& folder, const Progress& progress);

}  // namespace ckptfs::ops
