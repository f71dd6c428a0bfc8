#pragma once

#include <map>

#include "base/mutex.h"
#include "store/inode.h"

namespace ckptfs {

// Remembers which remote contents have been loaded, rather than only looked into. Thread-safe.
class RemoteReads {
 public:
  void note(ContentId id, uint64_t bytes_read, uint64_t file_size);
  // Those of which a good part has been read, the last one read first.
  std::vector<ContentId> loaded() const;
  void forget(ContentId id);

 private:
  struct Reads {
    uint64_t bytes = 0;
    uint64_t file_size = 0;
    uint64_t last = 0;
  };

  mutable Mutex mutex_;
  std::map<ContentId, Reads> reads_ GUARDED_BY(mutex_);
  uint64_t clock_ GUARDED_BY(mutex_) = 0;
};

// Smaller files cost little to store and to send whole.
inline constexpr uint64_t kSmallestRemoteBase = 64 * kKiB;

}  // namespace ckptfs
