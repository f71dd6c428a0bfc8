#pragma once

#include <array>

#include "base/mutex.h"
#include "base/range_set.h"

namespace ckptfs {

// Spots sequential runs among one reader's requests, which may come out of order and from several
// threads at once. Thread-safe.
class ReadAhead {
 public:
  // Nothing at or past `limit` is ever suggested.
  explicit ReadAhead(uint64_t limit = UINT64_MAX) : limit_(limit) {}

  // Notes a read, and returns what is newly worth decoding: at most `reach` bytes past it, less
  // what this reader has had. The kernel holds that, and a loader that first touches the start of
  // every tensor would have it decoded twice.
  std::vector<Range> advise(Range read, uint64_t reach);

 private:
  struct Run {
    uint64_t end = 0;
    uint64_t length = 0;
    uint64_t advised_end = 0;
    uint64_t last_use = 0;
  };

  const uint64_t limit_;
  Mutex mutex_;
  std::array<Run, 8> runs_ GUARDED_BY(mutex_){};
  uint64_t clock_ GUARDED_BY(mutex_) = 0;
  RangeSet delivered_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs
