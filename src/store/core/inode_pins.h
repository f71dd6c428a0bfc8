#pragma once

#include <unordered_map>

#include "base/mutex.h"
#include "store/inode.h"

namespace ckptfs {

// The inodes that must outlive their last name, because someone still refers to them. Thread-safe.
class InodePins {
 public:
  void pin(Ino ino);
  void unpin(Ino ino, uint64_t count);
  bool is_pinned(Ino ino);

  // Held shared from finding an inode until pinning it, and exclusively while inodes are erased.
  // It is taken before the index's write lock.
  SharedMutex gate;

 private:
  Mutex mutex_;
  std::unordered_map<Ino, uint64_t> counts_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs
