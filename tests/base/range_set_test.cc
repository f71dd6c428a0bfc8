#include "base/range_set.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

namespace ckptfs {
namespace {

using Ranges = std::vector<Range>;

// The maximal runs of `wanted` within `window`, in a model that keeps one flag per offset.
Ranges runs_of(const std::vector<bool>& flags, bool wanted, Range window) {
  Ranges runs;
  for (uint64_t offset = window.begin; offset < window.end; ++offset) {
    if (flags[offset] != wanted) continue;
    if (runs.empty() || runs.back().end != offset) runs.push_back({offset, offset});
    ++runs.back().end;
  }
  return runs;
}

TEST(RangeSet, AgreesWithOneFlagPerOffset) {
  constexpr uint64_t kSpan = 200;
  std::mt19937_64 random(1);
  RangeSet set;
  std::vector<bool> flags(kSpan);
  for (int step = 0; step < 5000; ++step) {
    SCOPED_TRACE(step);
    const uint64_t begin = random() % kSpan;
    const bool erases = random() % 10 == 0;
    const uint64_t end = std::min(kSpan, begin + random() % (erases ? kSpan : 12));
    erases ? set.erase({begin, end}) : set.add({begin, end});
    for (uint64_t offset = begin; offset < end; ++offset) flags[offset] = !erases;

    const Range window{random() % kSpan, random() % kSpan};  // empty or reversed too
    ASSERT_EQ(set.all(), runs_of(flags, true, {0, kSpan}));
    ASSERT_EQ(set.inside(window), runs_of(flags, true, window));
    ASSERT_EQ(set.outside(window), runs_of(flags, false, window));
    ASSERT_EQ(set.total(), static_cast<uint64_t>(std::ranges::count(flags, true)));
  }
}

TEST(RangeSet, EqualityIgnoresHowTheSetWasBuilt) {
  RangeSet whole;
  whole.add({0, 30});
  RangeSet pieces;
  pieces.add({20, 30});
  pieces.add({0, 10});
  EXPECT_NE(pieces, whole);
  pieces.add({10, 20});
  EXPECT_EQ(pieces, whole);
}

TEST(RangeSet, ReachesTheLargestOffset) {
  RangeSet set;
  set.add({UINT64_MAX - 5, UINT64_MAX});
  EXPECT_EQ(set.all(), (Ranges{{UINT64_MAX - 5, UINT64_MAX}}));
  EXPECT_EQ(set.outside({0, UINT64_MAX}), (Ranges{{0, UINT64_MAX - 5}}));
}

}  // namespace
}  // namespace ckptfs
