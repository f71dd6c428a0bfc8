// snapshot and cp, as a user meets them.

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <filesystem>

#include "support/mount.h"

namespace ckptfs::test {
namespace {

class SnapshotCommand : public MountTest {
 protected:
  void save_and_freeze() {
    mount();
    write_file(at("run/step-1/rank0/model"), model_);
    write_file(at("other"), bytes_of("other"));
    ASSERT_TRUE(succeeds({"snapshot", at("run/step-1"), at("keep/best")}));
  }

  void expect_frozen() const {
    const std::string top = at("keep/best");
    const std::string file = at("keep/best/rank0/model");
    const std::string fresh = at("keep/best/new");
    const std::string other = at("other");
    const std::string outside = at("outside");
    const auto refused = [](ssize_t result) { return result == -1 && errno == EROFS; };
    EXPECT_TRUE(refused(open(file.c_str(), O_WRONLY)));
    EXPECT_TRUE(refused(open(file.c_str(), O_RDONLY | O_TRUNC)));
    EXPECT_TRUE(refused(open(fresh.c_str(), O_WRONLY | O_CREAT, 0644)));
    EXPECT_TRUE(refused(truncate(file.c_str(), 1)));
    EXPECT_TRUE(refused(mkdir(fresh.c_str(), 0755)));
    EXPECT_TRUE(refused(symlink("x", fresh.c_str())));
    EXPECT_TRUE(refused(link(file.c_str(), outside.c_str())));
    EXPECT_TRUE(refused(link(other.c_str(), fresh.c_str())));
    EXPECT_TRUE(refused(unlink(file.c_str())));
    EXPECT_TRUE(refused(rmdir(top.c_str())));
    EXPECT_TRUE(refused(rename(other.c_str(), file.c_str())));
    for (const char* path : {top.c_str(), file.c_str()}) {
      EXPECT_TRUE(refused(rename(path, outside.c_str())));
      EXPECT_TRUE(refused(renameat2(AT_FDCWD, other.c_str(), AT_FDCWD, path, RENAME_EXCHANGE)));
      EXPECT_TRUE(refused(chmod(path, 0700)));
      EXPECT_TRUE(refused(chown(path, getuid(), getgid())));
      EXPECT_TRUE(refused(utimensat(AT_FDCWD, path, nullptr, 0)));
      EXPECT_TRUE(refused(setxattr(path, "user.a", "b", 1, 0)));
      EXPECT_TRUE(refused(removexattr(path, "user.ckptfs.origin")));
    }
    EXPECT_TRUE(read_file(file) == model_);
  }

  const Bytes model_ = random_bytes(300000, 1);
};

TEST_F(SnapshotCommand, NothingChangesASnapshotEvenAfterTheIndexIsRebuilt) {
  save_and_freeze();
  expect_frozen();
  std::filesystem::remove_all(at("run"));
  ASSERT_TRUE(succeeds({"gc", "--now", mount_point_}));
  unmount();
  std::filesystem::remove(store_ + "/index.sqlite");
  ASSERT_TRUE(succeeds({"verify", "--repair", "--store", store_}));
  mount();
  expect_frozen();
}

TEST_F(SnapshotCommand, ABranchIsWritableAndDeletingIsSeenAtOnce) {
  save_and_freeze();
  ASSERT_TRUE(succeeds({"snapshot", "--writable", at("keep/best"), at("fork")}));
  write_file(at("fork/rank0/model"), bytes_of("new"));
  std::filesystem::rename(at("keep"), at("moved"));
  EXPECT_TRUE(read_file(at("moved/best/rank0/model")) == model_);
  ASSERT_TRUE(succeeds({"snapshot", "--delete", at("moved/best")}));
  EXPECT_FALSE(std::filesystem::exists(at("moved/best/rank0/model")));
  EXPECT_TRUE(std::filesystem::remove(at("moved")));
}

TEST_F(SnapshotCommand, MistakesAreNamedAndChangeNothing) {
  save_and_freeze();
  const auto says = [](Words words, const std::string& phrase, int status = 1) {
    words.insert(words.begin(), "snapshot");
    return fails_saying(run_ckptfs(words), {phrase}, status);
  };
  EXPECT_TRUE(says({at("absent"), at("new/a")}, "absent"));
  EXPECT_TRUE(says({at("run"), at("keep/best")}, "keep/best already exists"));
  EXPECT_TRUE(says({at("run"), at("run/new/a")}, "into itself"));
  EXPECT_TRUE(says({at("run"), at("keep/best/a")}, "frozen"));
  EXPECT_TRUE(says({at("run"), mount_point_ + "-beside"}, "is not inside a ckptfs mount"));
  EXPECT_TRUE(says({at("run")}, "TAG NEW", 2));
  EXPECT_TRUE(says({"--delete", at("keep/best"), at("run")}, "one snapshot", 2));
  EXPECT_TRUE(says({"--delete", at("run")}, "not a frozen snapshot"));
  EXPECT_TRUE(says({"--delete", at("keep/best/rank0")}, "part of the snapshot keep/best"));
  EXPECT_EQ(names_in(mount_point_), (Words{"keep", "other", "run"}));
  EXPECT_EQ(names_in(at("run")), Words{"step-1"});
}

TEST_F(SnapshotCommand, CopyFileRangeStagesNothing) {
  save_and_freeze();
  ASSERT_TRUE(succeeds({"sync", mount_point_}));
  const Descriptor source(open(at("keep/best/rank0/model").c_str(), O_RDONLY));
  const Descriptor copy(open(at("copy").c_str(), O_WRONLY | O_CREAT, 0644));
  for (int part = 0; part < 3; ++part) {
    ASSERT_EQ(copy_file_range(source.get(), nullptr, copy.get(), nullptr, 100000, 0), 100000);
  }
  EXPECT_EQ(names_in(store_ + "/staging"), Words());
  EXPECT_TRUE(read_file(at("copy")) == model_);
}

}  // namespace
}  // namespace ckptfs::test
