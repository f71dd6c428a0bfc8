#include "base/range_set.h"

#include <algorithm>

namespace ckptfs {

void RangeSet::add(Range range) {
  if (range.begin >= range.end) return;
  auto next = begin_by_end_.lower_bound(range.begin);
  while (next != begin_by_end_.end() && next->second <= range.end) {
    range = {std::min(range.begin, next->second), std::max(range.end, next->first)};
    total_ -= next->first - next->second;
    next = begin_by_end_.erase(next);
  }
  begin_by_end_.emplace_hint(next, range.end, range.begin);
  total_ += range.size();
}

void RangeSet::erase(Range range) {
  if (range.begin >= range.end) return;
  Range before;
  Range after;
  auto next = begin_by_end_.upper_bound(range.begin);
  while (next != begin_by_end_.end() && next->second < range.end) {
    if (next->second < range.begin) before = {next->second, range.begin};
    if (next->first > range.end) after = {range.end, next->first};
    total_ -= next->first - next->second;
    next = begin_by_end_.erase(next);
  }
  add(before);
  add(after);
}

std::vector<Range> RangeSet::inside(Range window) const {
  std::vector<Range> parts;
  if (window.begin >= window.end) return parts;
  for (auto next = begin_by_end_.upper_bound(window.begin);
       next != begin_by_end_.end() && next->second < window.end; ++next) {
    parts.push_back({std::max(window.begin, next->second), std::min(window.end, next->first)});
  }
  return parts;
}

std::vector<Range> RangeSet::outside(Range window) const {
  std::vector<Range> gaps;
  uint64_t position = window.begin;
  for (const Range& part : inside(window)) {
    if (position < part.begin) gaps.push_back({position, part.begin});
    position = part.end;
  }
  if (position < window.end) gaps.push_back({position, window.end});
  return gaps;
}

}  // namespace ckptfs
