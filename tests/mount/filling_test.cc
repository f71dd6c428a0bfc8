// The page cache is filled ahead of a sequential reader.

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class FillingTest : public MountTest {
 protected:
  static constexpr uint64_t kSize = 48 * kMiB;

  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped()) return;
    write_file(temp_ / "model.bin", bytes_);
    ASSERT_TRUE(succeeds({"import", temp_ / "model.bin", "model.bin", "--store", store_}));
  }

  Descriptor read_first(uint64_t size) const {
    Descriptor file(open(at("model.bin").c_str(), O_RDONLY | O_CLOEXEC));
    Bytes piece(128 * kKiB);
    for (uint64_t offset = 0; offset < size; offset += piece.size()) {
      if (read(file.get(), piece.data(), piece.size()) != std::ssize(piece))
        fail_errno("read", "it");
      EXPECT_TRUE(same_bytes(piece, ByteView(bytes_).subspan(offset, piece.size())));
    }
    return file;
  }

  static uint64_t cached_bytes(const Descriptor& file) {
    const auto page = static_cast<uint64_t>(getpagesize());
    void* mapping = mmap(nullptr, kSize, PROT_READ, MAP_SHARED, file.get(), 0);
    Bytes pages(kSize / page);
    EXPECT_EQ(mincore(mapping, kSize, pages.data()), 0);
    munmap(mapping, kSize);
    return page * std::ranges::count_if(pages, [](uint8_t state) { return (state & 1) != 0; });
  }

  const Bytes bytes_ = random_bytes(kSize, 1);
};

TEST_F(FillingTest, ItGoesFurtherThanTheKernelButLittleIsReadInVain) {
  mount();
  constexpr uint64_t kRead = 20 * kMiB;
  const Descriptor file = read_first(kRead);
  // Each fill reaches a quarter of the run ahead, so reading on must meet a new one.
  uint64_t offset = kRead;
  Bytes piece(128 * kKiB);
  EXPECT_TRUE(eventually([&] {
    if (cached_bytes(file) > offset + 4 * kMiB) return true;
    if (offset < 2 * kRead) offset += read(file.get(), piece.data(), piece.size());
    return false;
  }));
  EXPECT_LT(cached_bytes(file), offset * 3 / 2);
}

TEST_F(FillingTest, ItsThreadKeepsNoPipeOfTheMountCommandOpen) {
  const std::string line = R"("$0" mount "$1" "$2" 2>&1 | timeout 20 cat)";
  EXPECT_EQ(Process({"sh", "-c", line, program(), store_, mount_point_}).finish().status, 0);
}

TEST_F(FillingTest, TheMountIsFreeOnceAReaderHasClosed) {
  for (const uint64_t size : {5 * kMiB, 9 * kMiB, 20 * kMiB}) {
    const auto daemon = mount_in_front();
    read_first(size);
    ASSERT_EQ(Process({"fusermount3", "-u", mount_point_}).finish().status, 0);
    EXPECT_EQ(daemon->finish().status, 0);
  }
}

TEST_F(FillingTest, KillingTheDaemonMeanwhileLeavesNothingHanging) {
  for (const uint64_t size : {5 * kMiB, 9 * kMiB, 20 * kMiB}) {
    const auto daemon = mount_in_front();
    const Descriptor file = read_first(size);
    Process reader({"cmp", at("model.bin"), temp_ / "model.bin"});
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    daemon->signal(SIGKILL);
    EXPECT_EQ(daemon->finish().status, 128 + SIGKILL);
    EXPECT_NE(reader.finish().status, 1) << "it read wrong bytes";
    Process({"fusermount3", "-uz", mount_point_}).finish();
  }
}

}  // namespace
}  // namespace ckptfs::test
