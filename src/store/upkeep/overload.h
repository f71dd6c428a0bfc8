#pragma once

// Keeps unpacked history from piling up when saves come faster than they can be packed.
//
// Files that are deleted or overwritten while still unpacked are grouped into rounds. A round ends
// once writers have written about as much as it holds. So each save of a trainer that rotates its
// tags makes one round, and so does deleting many tags at once. The third round that is waiting
// starts an overload, during which only the newest round is kept. It ends when no round is left.

#include "store/upkeep/free_space.h"

namespace ckptfs {

// Thread-safe. It borrows all that it is given.
class Overload {
 public:
  Overload(Core& core, BlockLock& lock, FreeSpace& free_space, Collector& collector,
           ErrorList& errors)
      : core_(core), lock_(lock), free_space_(free_space), collector_(collector), errors_(errors) {}

  // Before a write. It may drop history, or pack the versions that may not be dropped.
  void admit(uint64_t bytes);
  bool is_on() const { return is_on_; }
  void end_if_caught_up();

 private:
  using UnpackedHistory = content_table::UnpackedHistory;

  struct Round {
    Time start = 0;
    uint64_t written_before = 0;
    uint64_t bytes = 0;
    std::vector<UnpackedHistory> files;
  };

  void update_rounds() REQUIRES(mutex_);
  std::vector<UnpackedHistory> excess() REQUIRES(mutex_);
  void relieve(const std::vector<UnpackedHistory>& excess);

  Core& core_;
  BlockLock& lock_;
  FreeSpace& free_space_;
  Collector& collector_;
  ErrorList& errors_;
  std::atomic<uint64_t> written_ = 0;
  std::atomic<bool> is_on_ = false;
  Mutex mutex_;                                   // taken before the block lock
  std::vector<Round> rounds_ GUARDED_BY(mutex_);  // oldest first
};

}  // namespace ckptfs
