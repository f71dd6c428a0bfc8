#include "base/hash.h"

#include <gtest/gtest.h>
#include <xxhash.h>

#include "support/files.h"

namespace ckptfs {
namespace {

// Stores hold these hashes, so the version picked for this CPU must equal the portable one.
TEST(Hash, IsXxh3AtEveryLengthClass) {
  EXPECT_EQ(hash64(""), 0x2d06800538d394c2U);
  for (const size_t size : {1, 8, 16, 128, 240, 241, 100'001}) {
    const Bytes bytes = test::random_bytes(size, size);
    EXPECT_EQ(hash64(bytes), XXH3_64bits(bytes.data(), size));
    EXPECT_EQ(hash64(bytes, 7), XXH3_64bits_withSeed(bytes.data(), size, 7));
  }
}

}  // namespace
}  // namespace ckptfs
