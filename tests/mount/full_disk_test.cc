// A store on a small real filesystem: ext4 on a loop device, or tmpfs where there is none.

#include <fcntl.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <thread>

#include "base/error.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class FullDiskTest : public MountTest {
 protected:
  static constexpr uint64_t kDiskBytes = 64 * kMiB;
  static constexpr uint64_t kTagBytes = 4 * kMiB;

  void SetUp() override {
    if (geteuid() != 0) GTEST_SKIP() << "needs root, to mount a small filesystem";
    MountTest::SetUp();
    if (IsSkipped()) return;
    const Outcome made = Process({"sh", "-ec", R"(
        mkdir "$0"; truncate -s "$1" "$0.image"
        mkfs.ext4 -q -m 0 -b 4096 "$0.image" && mount -o loop "$0.image" "$0" && exit
        echo "no loop-mounted ext4 here; using tmpfs"; mount -t tmpfs -o size="$1" small "$0")",
                                  disk_, std::to_string(kDiskBytes)})
                             .finish();
    ASSERT_EQ(made.status, 0) << made;
    std::cout << made.out;
    store_ = disk_ + "/store";
    mount();
  }

  void TearDown() override {
    MountTest::TearDown();
    if (std::filesystem::exists(disk_)) Process({"umount", "--lazy", disk_}).finish();
  }

  std::string tag(int number) const { return at(fmt::format("step-{}", number)); }

  void save_tags(int first, int end) const {
    for (int number = first; number < end; ++number) {
      write_file(tag(number) + "/model", random_bytes(kTagBytes, number));
    }
    ASSERT_TRUE(succeeds({"sync", mount_point_}));
  }

  // Deleting a name takes room in the index before it gives any back.
  void save_small_files() const {
    for (int small = 0; small < 300; ++small) {
      write_file(fmt::format("{}/rank-{}.json", tag(small % 3), small), bytes_of("{}"));
    }
  }

  void expect_tags(int first, int end) const {
    for (int number = first; number < end; ++number) {
      EXPECT_TRUE(read_file(tag(number) + "/model") == random_bytes(kTagBytes, number)) << number;
    }
  }

  // Writes until write() itself fails, and returns its errno.
  static int fill(const std::string& path, size_t piece, int flags = O_APPEND) {
    const Descriptor file(open(path.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | flags, 0600));
    if (!file) fail_errno("open", path);
    for (uint64_t seed = 1000; seed < 1000 + 2 * kDiskBytes / piece; ++seed) {
      if (write(file.get(), random_bytes(piece, seed).data(), piece) < 0) return errno;
    }
    return 0;
  }

  void take_the_last_byte() const {
    // Once written back, a file may need less than was set aside for it.
    for (const size_t piece : {kMiB, kKiB, kKiB}) {
      ASSERT_EQ(fill(disk_ + "/other", piece), ENOSPC);
      Os::real().open(disk_ + "/other", Os::Open::write)->sync();
    }
  }

  bool status_has(std::string_view text) const {
    return run_ckptfs({"status", "--json", mount_point_}).out.find(text) != std::string::npos;
  }

  uint64_t free_bytes() const { return Os::real().space(disk_).available; }

  const std::string disk_ = temp_ / "disk";
};

TEST_F(FullDiskTest, WriteFailsOlderTagsStayAndDeletingMakesRoom) {
  save_tags(0, 3);
  EXPECT_TRUE(status_has(R"("throttling": false)"));
  EXPECT_EQ(fill(at("huge"), kMiB), ENOSPC);
  // Status tells of the last moments only, so the writer keeps trying.
  EXPECT_TRUE(eventually(
      [&] { return fill(at("huge"), kMiB) == ENOSPC && status_has(R"("throttling": true)"); }));
  expect_tags(0, 3);

  std::filesystem::remove(at("huge"));
  std::filesystem::remove_all(tag(0));
  EXPECT_TRUE(succeeds({"gc", "--now", mount_point_}));
  EXPECT_LT(Os::real().disk_usage(store_), 2 * kTagBytes + 2 * kMiB);
  save_tags(3, 8);
  remount();
  expect_tags(1, 8);
  EXPECT_TRUE(succeeds({"verify", mount_point_}));
}

// Appends never pass through, and this file does where that is on.
TEST_F(FullDiskTest, ANewFileThatFillsTheDiskLeavesTheReserveAndIsIncomplete) {
  save_tags(0, 2);
  std::filesystem::create_directory(tag(2));
  EXPECT_EQ(fill(tag(2) + "/model.bin", kMiB, O_EXCL), ENOSPC);
  EXPECT_TRUE(eventually([&] { return free_bytes() >= kDiskBytes / 32; }));
  EXPECT_NE(run_ckptfs({"latest", mount_point_}).err.find("interrupted"), std::string::npos);
  std::filesystem::remove_all(tag(2));
  EXPECT_TRUE(succeeds({"gc", "--now", mount_point_}));
  save_tags(2, 8);
  expect_tags(0, 8);
}

TEST_F(FullDiskTest, TrashIsGivenUpBeforeAWriterIsRefused) {
  constexpr int kSaves = 2 * kDiskBytes / kTagBytes;
  for (int number = 0; number < kSaves; ++number) {
    write_file(tag(number) + "/model", random_bytes(kTagBytes, number));
    if (number >= 2) std::filesystem::remove_all(tag(number - 2));
  }
  // Only as much as was needed has gone.
  EXPECT_TRUE(succeeds({"restore", tag(kSaves - 3)}));
  remount();
  expect_tags(kSaves - 3, kSaves);
}

TEST_F(FullDiskTest, DeletingAndCollectingWorkAfterAnotherProgramTookTheLastByte) {
  save_tags(0, 6);
  take_the_last_byte();
  EXPECT_EQ(errno_of([&] { write_file(tag(5) + "/more", random_bytes(kMiB, 1)); }), ENOSPC);
  expect_tags(0, 6);
  for (const int number : {0, 1, 2}) std::filesystem::remove_all(tag(number));
  EXPECT_TRUE(succeeds({"gc", "--now", mount_point_}));
  EXPECT_GT(free_bytes(), 2 * kTagBytes);
  remount();
  expect_tags(3, 6);
  EXPECT_TRUE(succeeds({"verify", mount_point_}));
}

TEST_F(FullDiskTest, AndAfterItTookEveryByteThatCameFreeAgainAndAgain) {
  save_small_files();
  save_tags(0, 6);
  for (const int number : {0, 1, 2}) {
    take_the_last_byte();
    errno_of([&] { write_file(at("log.txt"), bytes_of("x")); });
    take_the_last_byte();
    std::filesystem::remove_all(tag(number));
  }
  // The store may have given up those tags by now, and the other program takes their room.
  take_the_last_byte();
  std::filesystem::remove_all(tag(3));
  EXPECT_TRUE(succeeds({"gc", "--now", mount_point_}));
  EXPECT_GT(free_bytes(), kTagBytes / 2);
  remount();
  expect_tags(4, 6);
  EXPECT_TRUE(succeeds({"verify", mount_point_}));
}

TEST_F(FullDiskTest, AndWhileItKeepsTryingToWrite) {
  save_small_files();
  save_tags(0, 6);
  const uint64_t before = Os::real().disk_usage(store_ + "/packs");
  {
    const std::jthread other([&](const std::stop_token& stop) {
      const auto file = Os::real().open(disk_ + "/greedy", Os::Open::create);
      const Bytes piece = random_bytes(64 * kKiB, 1);
      while (!stop.stop_requested()) errno_of([&] { file->write(file->size(), piece); });
    });
    ASSERT_TRUE(eventually([&] { return free_bytes() < 4 * kKiB; }));
    for (const int number : {0, 1, 2}) std::filesystem::remove_all(tag(number));
    // Packs that are partly in use cannot be rewritten now, which gc may report.
    run_ckptfs({"gc", "--now", mount_point_});
    EXPECT_LT(Os::real().disk_usage(store_ + "/packs"), before - kTagBytes);
    remount();
  }
  expect_tags(3, 6);
  EXPECT_TRUE(succeeds({"verify", mount_point_}));
}

TEST_F(FullDiskTest, AStoreOnAFullDiskCanBeMountedAndCleared) {
  save_tags(0, 4);
  unmount();
  take_the_last_byte();
  mount();
  for (const int number : {0, 1}) std::filesystem::remove_all(tag(number));
  EXPECT_TRUE(succeeds({"gc", "--now", mount_point_}));
  EXPECT_GT(free_bytes(), kTagBytes);
  expect_tags(2, 4);
}

}  // namespace
}  // namespace ckptfs::test
