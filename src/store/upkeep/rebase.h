#pragma once

#include <set>

#include "store/core/core.h"

namespace ckptfs {

// Groups of dead blocks, by their top block and their size.
using FruitlessRebases = Guarded<std::set<std::pair<BlockId, uint64_t>>>;

// Recodes the blocks that keep deleted ones alive as their bases, where that saves space: any at
// all if `thorough`, otherwise enough to be worth the work. No chain grows longer. `fruitless`
// remembers what was tried in vain. `after_commit` runs whenever blocks have been freed, at a
// point where it may delete and move blocks.
void rebase_survivors(Core& core, bool thorough, FruitlessRebases& fruitless,
                      const Heartbeat& heartbeat, const std::function<void()>& after_commit);

}  // namespace ckptfs
