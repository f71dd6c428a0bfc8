#pragma once

// A small step changes a float of few bits only if the float is itself small. So the base's small
// values are grouped by binade, and each group's changes are coded among its own members.

#include <array>

#include "codec/positions.h"

namespace ckptfs::codec {

inline constexpr unsigned kMostBinades = 8;

// Group 0 is the binade just below 2 to the biased exponent `top`, group 1 the next one down, and
// so on. The last group takes all that is smaller still, except zero.
struct Binades {
  unsigned top = 0;
  unsigned groups = 0;
  double bytes_saved = 0;  // as choose_binades() expects

  // Negative for a value in no group.
  int group_of(const Element& element, uint64_t value) const {
    const uint64_t magnitude = value & ~element.sign_mask;
    if (magnitude == 0) return -1;
    return std::min(static_cast<int>(top) - 1 - element.exponent(magnitude - 1),
                    static_cast<int>(groups) - 1);
  }
};

// No groups if they would not repay the time it takes to find their members.
Binades choose_binades(const Change& change, Positions changed);

// `limit` is a magnitude's bit pattern. Zero is not small.
inline bool is_small(const Element& element, uint64_t value, uint64_t limit) {
  return (value & (element.sign_mask - 1)) - 1 < limit;
}

// Remembers where a block's small values lie, as long as it is told of all that become small.
class SmallValues {
 public:
  // Rising positions, among which are those of all the values that are small for `top`.
  Positions find(const Element& element, ByteView values, unsigned top);

  // A value that comes within this limit must be added. It is 0 while nothing is remembered.
  uint64_t limit() const { return limit_; }
  void add(uint32_t position) { newcomers_.push_back(position); }
  void forget() { limit_ = 0; }

 private:
  uint64_t limit_ = 0;
  std::vector<uint32_t> positions_;
  std::vector<uint32_t> newcomers_;
};

class BinadeMembers {
 public:
  BinadeMembers(const Element& element, ByteView base, const Binades& binades, Positions small);

  Positions of(size_t group) const {
    return positions_.view().subspan(group * total_, sizes_[group]);
  }

 private:
  size_t total_;
  Scratch<uint32_t> positions_;  // with room for all in each group, and in one for the rest
  std::array<size_t, kMostBinades> sizes_{};
};

}  // namespace ckptfs::codec
