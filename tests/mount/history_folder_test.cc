// The hidden .history folder.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

class HistoryFolder : public MountTest {
 protected:
  static Bytes weights(uint64_t seed) {
    return safetensors_bytes({random_weights("w", DType::f32, {64, 64}, seed)});
  }
  static struct stat status_of(const std::string& path) {
    struct stat status{};
    EXPECT_EQ(lstat(path.c_str(), &status), 0) << path;
    return status;
  }
  void remove_tag(std::string_view name) const { std::filesystem::remove_all(at(name)); }
  bool has(std::string_view name) const { return std::filesystem::exists(at(name)); }
  void mount_new_node(const std::string& name) {
    store_ = temp_ / name;
    mount({"--remote", temp_ / "remote", "--push"});
  }
};

TEST_F(HistoryFolder, ShowsADeletedTagAsItWas) {
  mount();
  write_file(at("run/step-1/model.safetensors"), weights(1));
  write_file(at("run/step-1/sub/empty"), {});
  write_file(at("run/step-2/model.safetensors"), weights(2));
  write_file(at("run/loose.ckpt"), weights(3));
  std::filesystem::create_symlink("../model.safetensors", at("run/step-1/sub/link"));
  ASSERT_EQ(chmod(at("run/step-1/model.safetensors").c_str(), 0640), 0);
  ASSERT_EQ(chmod(at("run/step-1").c_str(), 0750), 0);
  const auto saved = std::filesystem::last_write_time(at("run/step-1/model.safetensors"));
  remove_tag("run/step-1");
  remove_tag("run/loose.ckpt");

  const std::string entry = at("run/.history/step-1");
  EXPECT_EQ(names_in(at("run")), Words{"step-2"});
  EXPECT_EQ(names_in(at("run/.history")), (Words{"loose.ckpt", "step-1"}));
  EXPECT_TRUE(read_file(at("run/.history/loose.ckpt")) == weights(3));
  EXPECT_TRUE(read_file(entry + "/sub/link") == weights(1));
  EXPECT_EQ(status_of(entry).st_mode, S_IFDIR | 0750U);
  EXPECT_EQ(status_of(entry + "/model.safetensors").st_mode, S_IFREG | 0640U);
  EXPECT_EQ(std::filesystem::last_write_time(entry + "/model.safetensors"), saved);
  EXPECT_EQ(unlink((entry + "/sub/empty").c_str()), -1);
  EXPECT_EQ(errno, EROFS);

  ASSERT_EQ(Process({"cp", "-r", entry, at("copy")}).finish().status, 0);
  ASSERT_TRUE(succeeds({"export", entry, temp_ / "out"}));
  for (const std::string& copy : {at("copy"), temp_ / "out"}) {
    EXPECT_TRUE(read_file(copy + "/model.safetensors") == weights(1));
    EXPECT_EQ(names_in(copy + "/sub"), (Words{"empty", "link"}));
    EXPECT_EQ(std::filesystem::read_symlink(copy + "/sub/link"), "../model.safetensors");
  }
  EXPECT_TRUE(succeeds({"diff", entry, at("run/step-2")}));
}

TEST_F(HistoryFolder, ShowsTheLastDeletionAndKeepsNothingAlive) {
  mount();
  for (const uint64_t round : {1, 2}) {
    write_file(at(fmt::format("step/{}.safetensors", round)), weights(round));
    remove_tag("step");
    EXPECT_EQ(names_in(at(".history/step")), Words{fmt::format("{}.safetensors", round)});
  }
  EXPECT_TRUE(read_file(at(".history/step/2.safetensors")) == weights(2));
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  EXPECT_TRUE(eventually([&] {
    return succeeds({"gc", mount_point_, "--now"}) && names_in(store_ + "/packs").empty();
  }));
  EXPECT_FALSE(has(".history"));
}

TEST_F(HistoryFolder, ARealEntryWins) {
  mount();
  write_file(at("a/.history/note"), bytes_of("mine"));
  write_file(at("a/old"), weights(1));
  remove_tag("a/old");
  EXPECT_EQ(names_in(at("a/.history")), Words{"note"});
  std::filesystem::rename(at("a/.history"), at("a/aside"));
  EXPECT_EQ(names_in(at("a/.history")), Words{"old"});
  std::filesystem::rename(at("a/aside"), at("a/.history"));
  EXPECT_EQ(names_in(at("a/.history")), Words{"note"});

  for (int round = 0; round < 2; ++round) {
    write_file(at(".history"), bytes_of("mine"));
    remove_tag(".history");
    EXPECT_FALSE(has(".history"));
  }
}

TEST_F(HistoryFolder, WhatAPrivateFolderHeldStaysPrivate) {
  mount();
  write_file(at("run/model.safetensors"), weights(1));
  ASSERT_EQ(chmod(at("run/model.safetensors").c_str(), 0644), 0);
  ASSERT_EQ(chmod(at("run").c_str(), 0700), 0);
  remove_tag("run");
  ASSERT_EQ(mkdir(at("run").c_str(), 0755), 0);
  EXPECT_EQ(status_of(at("run/.history/model.safetensors")).st_mode, S_IFREG | 0600U);
}

TEST_F(HistoryFolder, AFreshNodeSeesWhatTheRemoteKeeps) {
  mount_new_node("first");
  write_file(at("run/step-1/model.safetensors"), weights(1));
  ASSERT_TRUE(succeeds({"sync", "--uploads", mount_point_}));
  remove_tag("run/step-1");
  unmount();

  mount_new_node("second");
  EXPECT_EQ(names_in(at("run/.history")), Words{"step-1"});
  EXPECT_TRUE(read_file(at("run/.history/step-1/model.safetensors")) == weights(1));
}

TEST_F(HistoryFolder, OneDeletionHasTheFilesOfEveryNode) {
  mount_new_node("first");
  write_file(at("step-1/rank0.safetensors"), weights(0));
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  unmount();
  mount_new_node("second");
  write_file(at("step-1/rank1.safetensors"), weights(1));
  unmount();
  // Without the remote, this node never hears of the other's file.
  store_ = temp_ / "first";
  mount();
  remove_tag("step-1");
  unmount();
  mount_new_node("first");
  ASSERT_TRUE(succeeds({"sync", "--uploads", mount_point_}));

  EXPECT_EQ(names_in(at(".history/step-1")), (Words{"rank0.safetensors", "rank1.safetensors"}));
  EXPECT_TRUE(read_file(at(".history/step-1/rank1.safetensors")) == weights(1));
  std::filesystem::rename(temp_ / "remote", temp_ / "away");
  EXPECT_TRUE(read_file(at(".history/step-1/rank0.safetensors")) == weights(0));
}

}  // namespace
}  // namespace ckptfs::test
