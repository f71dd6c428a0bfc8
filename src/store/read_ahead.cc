#include "store/read_ahead.h"

#include <algorithm>

#include "base/bytes.h"

namespace ckptfs {
namespace {

// The kernel's own read-ahead requests overtake one another by about this much.
constexpr uint64_t kRunTolerance = 2 * kMiB;
constexpr uint64_t kShortestRun = 512 * kKiB;
constexpr size_t kMostDeliveredRanges = 8192;

}  // namespace

std::vector<Range> ReadAhead::advise(Range read, uint64_t reach) {
  const Lock lock(mutex_);
  // A read that comes again shows that nobody kept the earlier ones.
  if (delivered_.outside(read).empty() || delivered_.range_count() >= kMostDeliveredRanges) {
    delivered_ = {};
  }
  delivered_.add(read);

  // Tolerance follows the request's size, so that small scattered reads never form a run.
  const uint64_t tolerance = std::min(kRunTolerance, 8 * read.size());
  auto* run = std::ranges::find_if(runs_, [&](const Run& known) {
    return known.length > 0 && read.begin <= known.end + tolerance &&
           read.end + tolerance >= known.end;
  });
  const bool is_new = run == runs_.end();
  if (is_new) {
    run = std::ranges::min_element(runs_, {}, &Run::last_use);
    *run = {};
  }
  run->last_use = ++clock_;
  run->length += read.size();
  run->end = std::max(run->end, read.end);
  if (is_new || run->length < kShortestRun) return {};

  const uint64_t begin = std::max(run->end, run->advised_end);
  const uint64_t end = std::min(limit_, run->end + std::min(reach, 2 * run->length));
  if (begin >= end) return {};
  run->advised_end = end;
  return delivered_.outside({begin, end});
}

}  // namespace ckptfs
