#pragma once

// Decides which rows of history go; those that are held never do. Their space comes back with the
// next collection. Except for drop_early(), it is for one thread at a time, and never beside
// collection.

#include <set>

#include "store/core/core.h"

namespace ckptfs {

// Drops trash that has had its time, and versions beyond those to keep. Returns when the next
// trash is due, or 0 if there is none.
Time expire_history(Core& core);

// Drops the oldest history, trash before versions: all of it, or about half. It spares the last
// complete version of a file that is now incomplete. False if there was nothing to drop.
bool shed_history(Core& core, bool all);

// Drops these rows of history without waiting for anything to be packed. It spares the versions to
// keep, and the last complete version of a file that is now incomplete. False if it dropped none.
bool drop_early(Core& core, const std::set<uint64_t>& entries);

}  // namespace ckptfs
