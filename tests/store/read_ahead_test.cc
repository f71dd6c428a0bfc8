#include "store/read_ahead.h"

#include <gtest/gtest.h>

#include "base/bytes.h"

namespace ckptfs {
namespace {

using Ranges = std::vector<Range>;

Range mebibytes(uint64_t begin, uint64_t end) {
  return {begin * kMiB, end * kMiB};
}

Ranges advice_at_the_start(ReadAhead& ahead) {
  EXPECT_EQ(ahead.advise(mebibytes(0, 1), 4 * kMiB), Ranges{});
  return ahead.advise(mebibytes(1, 2), 4 * kMiB);
}

TEST(ReadAheadTest, SkipsWhatTheReaderHasHad) {
  ReadAhead ahead;
  ahead.advise({4 * kMiB, 4 * kMiB + kKiB}, 4 * kMiB);
  EXPECT_EQ(advice_at_the_start(ahead), (Ranges{mebibytes(2, 4), {4 * kMiB + kKiB, 6 * kMiB}}));
}

TEST(ReadAheadTest, HelpsASecondPassToo) {
  ReadAhead ahead;
  EXPECT_EQ(advice_at_the_start(ahead), Ranges{mebibytes(2, 6)});
  for (uint64_t at = 2; at < 16; ++at) ahead.advise(mebibytes(at, at + 1), 4 * kMiB);
  EXPECT_EQ(advice_at_the_start(ahead), Ranges{mebibytes(2, 6)});
}

}  // namespace
}  // namespace ckptfs
