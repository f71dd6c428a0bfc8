#pragma once

// Decides which rows of history go. Their space comes back with the next collection. For one
// thread at a time, and never beside collection.

#include "store/core.h"

namespace ckptfs {

// Drops trash that has had its time, and versions beyond those to keep. Returns when the next
// trash is due, or 0 if there is none.
Time expire_history(Core& core);

// Drops the oldest history, trash before versions: all of it, or about half. It spares the last
// complete version of a file that is now incomplete. False if there was nothing to drop.
bool shed_history(Core& core, bool all);

}  // namespace ckptfs
