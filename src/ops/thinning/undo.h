#pragma once

#include "ops/restore.h"

namespace ckptfs::ops {

// Gives the thinned tags at or under `path`, or the one that it is part of, all that they lost, and
// removes what thinning added. Returns what came back. A tag whose state has left the trash stays
// as it is, and is an error if it was named.
std::vector<OldVersion> undo_thinning(Tree& tree, const std::string& path);

}  // namespace ckptfs::ops
