#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace ckptfs {

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;  // exclusive

  uint64_t size() const { return end - begin; }
  bool operator==(const Range&) const = default;
};

// A set of byte offsets, kept as maximal ranges. Not thread-safe.
class RangeSet {
 public:
  void add(Range range);
  void erase(Range range);

  // The parts of `window` that are in the set, and those that are not, in order.
  std::vector<Range> inside(Range window) const;
  std::vector<Range> outside(Range window) const;
  std::vector<Range> all() const { return inside({0, UINT64_MAX}); }
  uint64_t total() const { return total_; }
  size_t range_count() const { return begin_by_end_.size(); }

  bool operator==(const RangeSet&) const = default;

 private:
  std::map<uint64_t, uint64_t> begin_by_end_;
  uint64_t total_ = 0;
};

}  // namespace ckptfs
