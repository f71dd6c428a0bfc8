// Crashes and fails the upgrade of the format 1 fixture at every change that it makes to the disk.

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <filesystem>

#include "base/text.h"
#include "store/health.h"
#include "support/test_store.h"

namespace ckptfs::test {
namespace {

using Crash = SimulatedOs::Crash;
constexpr std::string_view kStore = TestStore::kSimulatedPath;

class Upgrade : public testing::Test {
 protected:
  Upgrade() {
    const std::string fixture = fixture_path("format-1/store");
    disk_.make_directory(std::string(kStore));
    for (const auto& entry : std::filesystem::recursive_directory_iterator(fixture)) {
      const std::string path = join_path(kStore, entry.path().lexically_relative(fixture).string());
      if (entry.is_directory()) continue;
      disk_.make_directory(std::string(parent_path(path)));
      const auto file = disk_.open(path, Os::Open::create);
      file->write(0, read_file(entry.path()));
      file->sync();
      disk_.sync_directory(std::string(parent_path(path)));
    }
    const auto copy = disk_.after(Crash::power_lost, 0);
    Tree as_it_is(std::string(kStore), {.os = copy.get(), .read_only = true, .background = false});
    files_ = files_in(as_it_is);
  }

  static std::map<std::string, Bytes> files_in(Tree& tree) {
    std::map<std::string, Ino> inodes;
    tree.store().read().walk(kRootIno, [&](const std::string& path, const Inode& inode) {
      if (S_ISREG(inode.mode)) inodes[path] = inode.ino;
    });
    std::map<std::string, Bytes> files;
    for (const auto& [path, ino] : inodes) files[path] = read_all(*tree.open(ino, 0));
    return files;
  }

  // All that a first mount does: the index, checksums for staging, and parity.
  static void upgrade(TestStore& store, SimulatedOs& disk) {
    store.core().contents.make_durable();
    store.core().index.sync();
    ErrorList errors;
    Scrubber scrubber(store.core(), store.upkeep().mender(), errors);
    for (int step = 0; step < 6; ++step) disk.advance(scrubber.step(0, [](uint64_t) {}));
  }

  void expect_whole(SimulatedOs& disk) const {
    TestStore store(disk);
    EXPECT_TRUE(files_in(store.tree()) == files_);
    upgrade(store, disk);
    EXPECT_EQ(store.core().folder.numbered_files(store.core().folder.parities()).size(), 5U);
    std::set<std::string> puts;
    for (const FeedEntry& entry : store->store().read().feed(0)) {
      EXPECT_TRUE(puts.insert(entry.path).second) << entry.path;
    }
    for (const auto& [path, bytes] : files_) {
      EXPECT_TRUE(puts.contains(path)) << path;
      EXPECT_NE(store->view(store.ino(path))->flaw(), Flaw::interrupted) << path;
    }
    EXPECT_TRUE(store->store().verify(false, {}).is_sound());
  }

  SimulatedOs disk_;
  std::map<std::string, Bytes> files_;
};

TEST_F(Upgrade, SurvivesACrashAtEveryChange) {
  ASSERT_GT(files_.size(), 10U);
  uint64_t changes = 0;
  disk_.before_change = [&](const std::string& operation) {
    if (HasFailure() || ++changes % kSweepStride != 0) return;
    SCOPED_TRACE(fmt::format("change {}: {}", changes, operation));
    for (const Crash crash : {Crash::process_killed, Crash::power_lost, Crash::power_lost_midway}) {
      EXPECT_NO_THROW(expect_whole(*disk_.after(crash, changes)));
    }
    if (!operation.starts_with("sync")) return;
    const auto without_index = disk_.after(Crash::power_lost_midway, changes);
    without_index->remove(join_path(kStore, "index.sqlite"));
    repair_unopened_store(std::string(kStore), *without_index);
    EXPECT_NO_THROW(expect_whole(*without_index));
  };
  {
    TestStore store(disk_);
    upgrade(store, disk_);
  }
  EXPECT_GT(changes, 50U);
}

TEST_F(Upgrade, SurvivesAFailureAtEveryChange) {
  for (uint64_t failing = 1, changes = 1; failing <= changes + kSweepStride && !HasFailure();
       failing += kSweepStride) {
    const auto disk = disk_.after(Crash::power_lost, 0);
    changes = 0;
    disk->before_change = [&](const std::string&) {
      if (++changes == failing) fail(failing % 2 == 0 ? EIO : ENOSPC, "injected failure");
    };
    errno_of([&] {
      TestStore store(*disk);
      upgrade(store, *disk);
    });
    SCOPED_TRACE(failing);
    EXPECT_NO_THROW(expect_whole(*disk->after(Crash::power_lost_midway, failing)));
  }
}

}  // namespace
}  // namespace ckptfs::test
