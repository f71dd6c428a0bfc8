#include "store/core/inode_pins.h"

#include <algorithm>

namespace ckptfs {

void InodePins::pin(Ino ino) {
  const Lock lock(mutex_);
  ++counts_[ino];
}

void InodePins::unpin(Ino ino, uint64_t count) {
  const Lock lock(mutex_);
  uint64_t& held = counts_[ino];
  held -= std::min(held, count);
  if (held == 0) counts_.erase(ino);
}

bool InodePins::is_pinned(Ino ino) {
  const Lock lock(mutex_);
  return counts_.contains(ino);
}

}  // namespace ckptfs
