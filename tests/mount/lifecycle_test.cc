// Mounting and unmounting, and what is said when that cannot be done.

#include <fcntl.h>

#include <csignal>
#include <filesystem>

#include "support/mount.h"

namespace ckptfs::test {
namespace {

using LifecycleTest = MountTest;

TEST_F(LifecycleTest, AStoreInUseNamesItsMount) {
  mount();
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, temp_ / "second"}),
                           {"in use", "ckptfs unmount " + mount_point_}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, mount_point_}), {"already mounted"}));
  EXPECT_FALSE(std::filesystem::exists(temp_ / "second"));
}

TEST_F(LifecycleTest, ANonEmptyMountPointIsRefused) {
  write_file(at("mine"), {});
  EXPECT_TRUE(
      fails_saying(run_ckptfs({"mount", store_, mount_point_}), {"not empty", "ckptfs import"}));
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, at("mine")}), {"not a folder"}));
  EXPECT_FALSE(std::filesystem::exists(store_));
}

TEST_F(LifecycleTest, AStoreInsideItsOwnMountIsRefused) {
  std::filesystem::create_symlink("ckpt", temp_ / "alias");
  for (const std::string& store : {at("store"), mount_point_, temp_ / "alias/store"}) {
    EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store, mount_point_}),
                             {"inside its own mount", "two separate folders"}));
  }
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, store_ + "/in"}), {"inside the store"}));
}

TEST_F(LifecycleTest, AFolderThatIsNoStoreIsLeftAlone) {
  write_file(store_ + "/thesis.tex", {});
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, mount_point_}), {"not a ckptfs store"}));
  EXPECT_EQ(names_in(store_), Words{"thesis.tex"});
}

TEST_F(LifecycleTest, ADeadMountGivesErrorsUntilMountClearsIt) {
  {
    const auto daemon = mount_in_front();
    write_file(at("tag/file"), bytes_of("closed"));
  }
  EXPECT_EQ(errno_of([&] { names_in(mount_point_); }), ENOTCONN);
  EXPECT_TRUE(fails_saying(run_ckptfs({"status", mount_point_}), {"dead", "ckptfs mount"}, 0));
  EXPECT_TRUE(fails_saying(run_ckptfs({"mount", store_, mount_point_}), {"cleared the stale"}, 0));
  EXPECT_EQ(text_of(read_file(at("tag/file"))), "closed");
}

TEST_F(LifecycleTest, OnlyUnmountOrASuccessfulMountClearsADeadMount) {
  mount_and_kill();
  EXPECT_EQ(run_ckptfs({"mount", "--read-only", temp_ / "typo", mount_point_}).status, 1);
  EXPECT_TRUE(is_mounted(mount_point_));
  EXPECT_TRUE(fails_saying(run_ckptfs({"unmount", mount_point_}), {"cleared the stale"}, 0));
  EXPECT_FALSE(is_mounted(mount_point_));
  EXPECT_TRUE(fails_saying(run_ckptfs({"unmount", mount_point_}), {"not a ckptfs mount"}));
}

TEST_F(LifecycleTest, SignalsUnmountWhatIsNotInUse) {
  for (const int number : {SIGTERM, SIGINT}) {
    const auto daemon = mount_in_front();
    write_file(at(std::to_string(number)), bytes_of("saved"));
    daemon->signal(number);
    EXPECT_EQ(daemon->finish().status, 0);
    EXPECT_FALSE(is_mounted(mount_point_));
  }
  mount();
  EXPECT_EQ(text_of(read_file(at(std::to_string(SIGTERM)))), "saved");
}

TEST_F(LifecycleTest, AfterASignalAJobsSaveIsStoredOrFails) {
  for (const bool signals_again : {false, true}) {
    const auto daemon = mount_in_front();
    std::filesystem::remove(at("last"));
    auto log = Os::real().open(at("train.log"), Os::Open::create);
    const size_t logged = read_file(store_ + "/log").size();
    daemon->signal(SIGTERM);
    ASSERT_TRUE(eventually([&] { return read_file(store_ + "/log").size() > logged; }));
    write_file(at("last"), bytes_of("saved"));
    signals_again ? daemon->signal(SIGTERM) : log.reset();
    EXPECT_TRUE(fails_saying(daemon->finish(), {"in use"}, 0));
    EXPECT_EQ(errno_of([&] { Os::real().open(at("late"), Os::Open::create); }), ENOTCONN);
    mount();
    EXPECT_EQ(text_of(read_file(at("last"))), "saved");
    unmount();
  }
}

TEST_F(LifecycleTest, ABusyMountStays) {
  mount();
  const auto file = Os::real().open(at("file"), Os::Open::create);
  EXPECT_TRUE(fails_saying(run_ckptfs({"unmount", mount_point_}), {"in use", "fuser"}));
  file->write(0, bytes_of("still served"));
}

TEST_F(LifecycleTest, UnmountPacksAndFreesTheStore) {
  mount();
  write_file(at("file"), random_bytes(8 * kMiB, 1));
  ASSERT_TRUE(succeeds({"unmount", "--store", store_}));
  EXPECT_TRUE(Os::real().open(store_ + "/lock", Os::Open::read)->try_lock());
  EXPECT_EQ(names_in(store_ + "/staging"), Words{});
}

TEST_F(LifecycleTest, AMountCanFollowAPlainUnmountAtOnce) {
  mount();
  write_file(at("file"), bytes_of("kept"));
  ASSERT_EQ(Process({"fusermount3", "-u", mount_point_}).finish().status, 0);
  mount({"--read-only", "--cache", "64 MiB", "--threads", "1"});
  EXPECT_EQ(text_of(read_file(at("file"))), "kept");
  EXPECT_EQ(errno_of([&] { write_file(at("file"), {}); }), EROFS);
  unmount();
}

TEST_F(LifecycleTest, LongAndOddPathsWork) {
  store_ = temp_ / (std::string(200, 'l') + "/a b,c\\d=" + std::string(200, 'l'));
  mount_point_ = temp_ / "my ckpt,\t\\040";
  mount({"--keep", "all", "--trash", "1h30m"});
  write_file(at("file"), bytes_of("text"));
  const Outcome status = run_ckptfs({"status", at("file")});
  EXPECT_NE(status.out.find("in 1 file"), std::string::npos) << status;
}

}  // namespace
}  // namespace ckptfs::test
