#pragma once

#include <atomic>

#include "base/mutex.h"
#include "store/core/core.h"
#include "store/status.h"

namespace ckptfs {

// The right to add, move or delete blocks. Packing and collection each hold it, so that no block is
// deleted while a new file is coming to rely on it. Readers never need it. Thread-safe.
class BlockLock {
 public:
  // Holds the lock for a scope. `progress` hears of the work done meanwhile, by the last holder
  // and then by this one, and cancels the wait or the work by throwing.
  class Hold {
   public:
    explicit Hold(BlockLock& lock, Progress progress = {}, uint64_t total = 0);
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();

    // It must not outlive this object.
    Heartbeat heartbeat();

   private:
    void report();

    BlockLock& lock_;
    const Progress progress_;
    const uint64_t total_;
    const uint64_t start_;
    std::atomic_flag reporting_;
  };

  bool has_waiters() const { return waiters_ > 0; }

 private:
  bool try_take(Time patience);

  Mutex mutex_;
  Condition freed_;
  bool is_held_ GUARDED_BY(mutex_) = false;
  std::atomic<int> waiters_ = 0;
  std::atomic<uint64_t> bytes_worked_ = 0;
};

}  // namespace ckptfs
