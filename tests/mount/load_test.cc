// Many users of one mount at once, and its daemon's death among them.

#include <fcntl.h>
#include <sys/statfs.h>

#include <csignal>
#include <filesystem>
#include <list>
#include <random>

#include "base/error.h"
#include "support/mount.h"
#include "workload.h"

namespace ckptfs::test {
namespace {

class LoadTest : public MountTest {
 protected:
  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped()) return;
    // The store remembers this, and collection then always has work.
    mount({"--trash", "0s"});
    unmount();
  }

  // Unlike mount_in_front(), this does not take a stale mount for the new one.
  std::unique_ptr<Process> serve() const {
    auto daemon = mount_in_front();
    struct statfs status{};
    const auto serves = [&] {
      return statfs(mount_point_.c_str(), &status) == 0 && is_mounted(mount_point_) &&
             statfs(mount_point_.c_str(), &status) == 0;
    };
    EXPECT_TRUE(eventually(serves)) << daemon->finish();
    return daemon;
  }

  bool has_packed_everything() const { return names_in(store_ + "/staging").empty(); }

  // A command ends by itself once its daemon is gone. Killing it then could cut LeakSanitizer's
  // check short, which it reports.
  static void expect_to_end(Process& command) {
    const Outcome outcome = command.finish();
    EXPECT_TRUE(outcome.status == 0 || outcome.status == 1) << outcome;
  }
};

// CKPTFS_KILL_ROUNDS sets the number of rounds.
TEST_F(LoadTest, WhatWasClosedSurvivesKillingTheDaemon) {
  const char* asked = std::getenv("CKPTFS_KILL_ROUNDS");
  const int rounds = asked != nullptr ? std::stoi(asked) : 5;
  std::vector<Saver> savers = make_savers(4);
  std::mt19937 random(rounds);
  int saves = 0;
  int rounds_with_backlog = 0;
  auto daemon = serve();
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    SCOPED_TRACE(testing::Message() << "round " << round);
    {
      Workload load(store_, mount_point_, savers);
      ASSERT_TRUE(eventually([&] { return load.saves() > 0; }));
      // Left to itself, the packer would wait for a pause in the writing.
      std::list<Process> commands;
      for (unsigned left = random() % 6; left > 0; --left) {
        commands.emplace_back(Words{program(), random() % 2 == 0 ? "sync" : "gc", mount_point_});
        std::this_thread::sleep_for(std::chrono::microseconds(random() % 100'000));
      }
      load.expect_errors();
      daemon->signal(SIGKILL);
      for (Process& command : commands) expect_to_end(command);
      EXPECT_EQ(daemon->finish().status, 128 + SIGKILL);
      saves += static_cast<int>(load.saves());
    }
    EXPECT_EQ(errno_of([&] { names_in(mount_point_); }), ENOTCONN);
    if (!has_packed_everything()) ++rounds_with_backlog;

    daemon = serve();
    // In the other rounds the next kill meets what this one left.
    if (round % 2 == 0) {
      EXPECT_TRUE(eventually([&] { return has_packed_everything(); }));
    }
    for (Saver& saver : savers) saver.check(mount_point_);
  }
  EXPECT_GT(rounds_with_backlog, 0);
  EXPECT_TRUE(succeeds({"verify", mount_point_}));
  unmount();
  RecordProperty("saves", saves);
}

TEST_F(LoadTest, WritersReadersFaultsCollectionAndUnmountingAtOnce) {
  std::vector<Saver> savers = make_savers(8);
  const auto daemon = serve();
  {
    Workload load(store_, mount_point_, savers);
    ASSERT_TRUE(eventually([&] { return load.reads() > 0 && load.mappings() > 0; }));
    for (int turn = 0; turn < 2; ++turn) {
      Process collecting({program(), "gc", "--now", mount_point_});
      Process reporting({program(), "status", mount_point_});
      EXPECT_TRUE(fails_saying(run_ckptfs({"unmount", mount_point_}), {"in use"}));
      EXPECT_TRUE(fails_saying(collecting.finish(), {}, 0));
      EXPECT_TRUE(fails_saying(reporting.finish(), {}, 0));
    }
    Process collecting({program(), "gc", mount_point_});
    const uint64_t saves = load.saves();
    ASSERT_TRUE(eventually([&] { return load.saves() >= saves + savers.size(); }));
    load.expect_errors();
    // Only a second signal ends a mount that is in use.
    daemon->signal(SIGTERM);
    daemon->signal(SIGINT);
    EXPECT_TRUE(fails_saying(daemon->finish(), {"in use"}, 0));
    expect_to_end(collecting);
  }
  mount();
  for (Saver& saver : savers) saver.check(mount_point_);
  EXPECT_TRUE(succeeds({"verify", mount_point_}));
}

TEST_F(LoadTest, ManyProcessesWriteOneTag) {
  constexpr size_t kRanks = 8;
  constexpr size_t kPart = 300'000;
  const Bytes whole = random_bytes(kRanks * kPart, 1);
  write_file(temp_ / "whole", whole);
  mount();
  std::list<Process> ranks;
  for (size_t rank = 0; rank < kRanks; ++rank) {
    // Each writes a file of its own, and its part of one that all share.
    ranks.emplace_back(Words{"sh", "-ec", R"(
        mkdir -p "$1"
        dd if="$0" of="$1/tmp-$2" bs="$3" skip="$2" count=1; mv "$1/tmp-$2" "$1/rank-$2"
        dd if="$0" of="$1/shared" bs="$3" skip="$2" seek="$2" count=1 conv=notrunc)",
                             temp_ / "whole", at("run/tag"), std::to_string(rank),
                             std::to_string(kPart)});
  }
  for (Process& rank : ranks) EXPECT_TRUE(fails_saying(rank.finish(), {}, 0));
  remount();
  EXPECT_EQ(names_in(at("run/tag")).size(), kRanks + 1);
  EXPECT_TRUE(read_file(at("run/tag/shared")) == whole);
  for (size_t rank = 0; rank < kRanks; ++rank) {
    EXPECT_TRUE(same_bytes(read_file(at(fmt::format("run/tag/rank-{}", rank))),
                           ByteView(whole).subspan(rank * kPart, kPart)));
  }
}

TEST_F(LoadTest, RangeLocksBelongToTheOpenFileAndFlockHoldsOffOtherProcesses) {
  mount();
  const auto open_lock_file = [&] {
    return Descriptor(open(at("lock").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  };
  const auto locks = [](const Descriptor& file, off_t start) {
    struct flock range = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = 10};
    return fcntl(file.get(), F_OFD_SETLK, &range) == 0;
  };
  const Descriptor second = open_lock_file();
  {
    const Descriptor first = open_lock_file();
    EXPECT_TRUE(locks(first, 0));
    EXPECT_FALSE(locks(second, 5));
    EXPECT_TRUE(locks(second, 10));
  }
  EXPECT_TRUE(locks(second, 5));

  EXPECT_EQ(Process({"flock", "-n", at("lock"), "true"}).finish().status, 0);
  const Words nested{"flock", at("lock"), "flock", "-n", "-E", "7", at("lock"), "true"};
  EXPECT_EQ(Process(nested).finish().status, 7);
}

TEST_F(LoadTest, TheStoreAndItsDataAreClosedToOthers) {
  namespace fs = std::filesystem;
  store_ = temp_ / "new";
  const Words permissive{"sh",   "-c",        R"(umask 0; exec "$@")", "sh", program(), "mount",
                         store_, mount_point_};
  ASSERT_EQ(Process(permissive).finish().status, 0);
  write_file(at("packed"), bytes_of("private"));
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  const auto staged = Os::real().open(at("staged"), Os::Open::create);
  staged->write(0, bytes_of("private"));

  std::vector<fs::path> paths(fs::recursive_directory_iterator(store_), {});
  paths.emplace_back(store_);
  for (const fs::path& path : paths) {
    const fs::perms granted = fs::status(path).permissions();
    EXPECT_EQ(granted & (fs::perms::group_all | fs::perms::others_all), fs::perms::none) << path;
  }
}

}  // namespace
}  // namespace ckptfs::test
