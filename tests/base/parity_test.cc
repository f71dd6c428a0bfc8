#include "base/parity.h"

#include <gtest/gtest.h>

#include <random>

#include "support/files.h"

namespace ckptfs::test {
namespace {

constexpr uint64_t kIdentity = 7;

struct Protected {
  explicit Protected(size_t size)
      : good(random_bytes(size, size)), parity(make_parity(MemorySource(good), kIdentity)) {}

  Bytes spoiled(uint64_t offset, uint64_t size) const {
    Bytes bytes = good;
    for (uint64_t i = offset; i < std::min<uint64_t>(offset + size, bytes.size()); ++i) {
      bytes[i] ^= 1 + i % 255;
    }
    return bytes;
  }

  Mending plan(ByteView damaged) const {
    return mend_by_parity(MemorySource(damaged), parity, kIdentity);
  }

  bool mends(ByteView damaged) const {
    const Mending mending = plan(damaged);
    if (mending.lost_sectors > 0) return false;
    Bytes mended(mending.size);
    MendedSource(MemorySource(damaged), mending).read(0, mended);
    EXPECT_TRUE(mended == good);
    return mending.finds_damage();
  }

  Bytes good;
  Bytes parity;
};

TEST(Parity, MendsFourKiBAnywhereInAFileOfAnySize) {
  std::mt19937_64 random(1);
  for (const size_t size : {1, 63, 4095, 4096, 4097, 8192, 12289, 253 * 4096, 253 * 4096 + 1,
                            254 * 4096 + 1, 600 * 4096 + 17}) {
    const Protected file(size);
    EXPECT_FALSE(file.plan(file.good).finds_damage());
    for (const uint64_t offset : {size_t{0}, size - 1, random() % size, random() % size}) {
      EXPECT_TRUE(file.mends(file.spoiled(offset, kSectorBytes))) << size << " at " << offset;
    }
  }
}

TEST(Parity, MendsARunOf64KiBInALargeFile) {
  std::mt19937_64 random(2);
  for (const size_t size : {4 * kMiB, 7 * kMiB + 5, 17 * kMiB + 4097}) {
    const Protected file(size);
    for (const uint64_t offset : {size_t{0}, size - 64 * kKiB, random() % (size - 64 * kKiB)}) {
      EXPECT_TRUE(file.mends(file.spoiled(offset, 64 * kKiB))) << size << " at " << offset;
    }
    EXPECT_FALSE(file.mends(file.spoiled(kMiB, 256 * kKiB)));
  }
}

TEST(Parity, MendsALostOrAnAddedEnd) {
  const Protected file(100'000);
  EXPECT_TRUE(file.mends(ByteView(file.good).first(97'000)));
  Bytes longer = file.good;
  longer.push_back(0);
  EXPECT_TRUE(file.mends(longer));
}

TEST(Parity, TakesHalfAPercentOfAFullPack) {
  EXPECT_LT(make_parity(MemorySource(Bytes(64 * kMiB)), kIdentity).size(), 64 * kMiB / 190);
}

TEST(Parity, DamagedOrForeignParityNeverGivesWrongBytes) {
  Protected file(20'000);
  const Bytes damaged = file.spoiled(5000, 1);
  EXPECT_EQ(errno_of([&] { mend_by_parity(MemorySource(damaged), file.parity, 8); }), EBADMSG);
  for (size_t offset = 0; offset < file.parity.size(); offset += offset < 64 ? 1 : 501) {
    file.parity[offset] ^= 4;
    EXPECT_FALSE(is_whole_parity(file.parity, kIdentity)) << offset;
    const int error = errno_of([&] { EXPECT_TRUE(file.mends(damaged)) << offset; });
    EXPECT_TRUE(error == 0 || error == EBADMSG);
    file.parity[offset] ^= 4;
  }
  EXPECT_TRUE(is_whole_parity(file.parity, kIdentity));
}

}  // namespace
}  // namespace ckptfs::test
