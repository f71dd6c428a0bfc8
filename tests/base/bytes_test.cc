#include "base/bytes.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "base/thread_pool.h"
#include "support/files.h"

namespace ckptfs {
namespace {

TEST(DivideUp, RoundsUpWithoutOverflow) {
  EXPECT_EQ(divide_up(0, 8), 0U);
  EXPECT_EQ(divide_up(8, 8), 1U);
  EXPECT_EQ(divide_up(9, 8), 2U);
  EXPECT_EQ(divide_up(UINT64_MAX, 2), uint64_t{1} << 63);
}

TEST(Buffer, IsAlignedAndUsableAtEverySize) {
  for (uint64_t power = 1; power <= 4 * kMiB; power *= 2) {
    for (const uint64_t size : {power - 1, power, power + 1}) {
      Buffer buffer(size);
      EXPECT_EQ(buffer.size(), size);
      EXPECT_EQ(reinterpret_cast<uintptr_t>(buffer.data()) % 64, 0U);
      std::memset(buffer.data(), 0xff, size);
    }
  }
}

TEST(Buffer, GrowsWithZerosEvenOverWhatWasCut) {
  Buffer buffer(4);
  std::ranges::copy(bytes_of("abcd"), buffer.data());
  buffer.resize(2);
  EXPECT_EQ(text_of(buffer.view()), "ab");
  buffer.resize(4);
  EXPECT_EQ(text_of(buffer.view()), std::string_view("ab\0\0", 4));
}

TEST(Buffer, RecyclesBlockSizedMemory) {
  const auto address = reinterpret_cast<uintptr_t>(Buffer(256 * kKiB).data());
  EXPECT_EQ(reinterpret_cast<uintptr_t>(Buffer(200 * kKiB).data()), address);
}

TEST(Buffer, ThreadsNeverShareRecycledMemory) {
  ThreadPool pool(4, ThreadPool::Priority::normal);
  pool.for_each(2000, [](size_t index) {
    Buffer buffer(64 * kKiB);
    store(buffer.data(), index);
    std::this_thread::yield();
    EXPECT_EQ(load<size_t>(buffer.data()), index);
  });
}

TEST(Slices, KeepTheirBytesAliveAndCopyInOrder) {
  Buffer buffer(6);
  std::ranges::copy(bytes_of("abcdef"), buffer.data());
  Slice whole = slice_of(std::move(buffer));
  const Slices parts{{whole.owner, whole.bytes.last(2)}, {}, {whole.owner, whole.bytes.first(3)}};
  whole = {};
  Bytes out(6, '.');
  EXPECT_EQ(copy_slices(parts, out), 5U);
  EXPECT_EQ(text_of(out), "efabc.");
}

TEST(MemorySource, ReadsOnlyWithinItsBytes) {
  const MemorySource source(bytes_of("abcdef"));
  Bytes out(2);
  source.read(4, out);
  EXPECT_EQ(text_of(out), "ef");
  EXPECT_EQ(test::errno_of([&] { source.read(5, out); }), ERANGE);
  EXPECT_EQ(test::errno_of([&] { source.read(UINT64_MAX, out); }), ERANGE);
}

}  // namespace
}  // namespace ckptfs
