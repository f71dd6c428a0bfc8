#include "ops/host/copy.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "base/error.h"
#include "base/timespec.h"
#include "ops/draft.h"
#include "support/checkpoints.h"
#include "support/files.h"
#include "vfs/paths.h"
#include "views/hidden_directories.h"

namespace ckptfs::test {
namespace {

namespace fs = std::filesystem;

struct stat status_at(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) != 0) fail_errno("inspect", path);
  return status;
}

class CopyTest : public testing::Test {
 protected:
  void SetUp() override {
    write_file(temp_ / "in/model.bin", model_);
    write_file(temp_ / "in/deep/er/empty", {});
  }

  // Saves step-1 to step-COUNT under `run`, and returns the size of one.
  size_t save_run(int count) {
    std::vector tensors{random_weights("w", DType::bf16, {512, 512}, 1)};
    for (int step = 1; step <= count; ++step) {
      nudge(tensors, 0.01, step);
      write_file(temp_ / fmt::format("run/step-{}/model.safetensors", step),
                 safetensors_bytes(tensors));
    }
    return tensors[0].values.size();
  }

  int import_error(const std::string& source, const std::string& tag,
                   const ops::ImportOptions& options = {}) {
    return errno_of([&] { ops::import_path(tree_, temp_ / source, tag, options); });
  }

  int export_error(const std::string& tag, const std::string& to, const Progress& progress = {}) {
    return errno_of([&] { ops::export_path(tree_, tag, temp_ / to, progress); });
  }

  static void cancel(uint64_t /*done*/, uint64_t /*total*/) { fail(ECANCELED, "cancelled"); }

  TempDir temp_;
  Tree tree_{temp_ / "store", {.create = true, .background = false}, open_hidden_directory};
  Bytes model_ = random_bytes(5 * kMiB + 3, 1);
};

TEST_F(CopyTest, RoundTripKeepsBytesModesTimesAndLinks) {
  fs::create_hard_link(temp_ / "in/model.bin", temp_ / "in/deep/same.bin");
  fs::create_symlink("../model.bin", temp_ / "in/deep/link");
  ASSERT_EQ(mkfifo((temp_ / "in/pipe").c_str(), 0600), 0);
  fs::permissions(temp_ / "in/model.bin", fs::perms(0440));
  fs::permissions(temp_ / "in/deep", fs::perms(0751));
  const std::vector<std::string> names{"", "/model.bin", "/deep", "/deep/link", "/pipe"};
  Time time = -kSecond - 1;
  for (const std::string& name : names) {
    const std::array times{timespec_of(time), timespec_of(time)};
    utimensat(AT_FDCWD, (temp_ / "in" + name).c_str(), times.data(), AT_SYMLINK_NOFOLLOW);
    time += 1000 * kSecond + 7;
  }

  const ops::CopyReport imported = ops::import_path(tree_, temp_ / "in", "a/b");
  EXPECT_EQ(imported.bytes, model_.size());
  EXPECT_TRUE(imported.warnings.empty());
  EXPECT_EQ(ops::export_path(tree_, "a/b", temp_ / "out").files, 2);

  EXPECT_EQ(read_file(temp_ / "out/model.bin"), model_);
  EXPECT_EQ(fs::file_size(temp_ / "out/deep/er/empty"), 0);
  EXPECT_EQ(fs::read_symlink(temp_ / "out/deep/link"), "../model.bin");
  EXPECT_TRUE(fs::equivalent(temp_ / "out/model.bin", temp_ / "out/deep/same.bin"));
  for (const std::string& name : names) {
    const struct stat before = status_at(temp_ / "in" + name);
    const struct stat after = status_at(temp_ / "out" + name);
    EXPECT_EQ(after.st_mode, before.st_mode) << name;
    EXPECT_EQ(time_of(after.st_mtim), time_of(before.st_mtim)) << name;
  }
}

TEST_F(CopyTest, ARunIsImportedInNaturalOrderWithLittleStaged) {
  const size_t size = save_run(12);
  uint64_t most_pending = 0;
  const auto watch = [&](uint64_t, uint64_t) {
    most_pending = std::max(most_pending, tree_.status().pending_bytes);
    EXPECT_FALSE(tree_.resolve("run"));
  };
  ASSERT_EQ(import_error("run", "run", {.staging_bytes = size, .progress = watch}), 0);
  EXPECT_GT(most_pending, 0);
  EXPECT_LT(most_pending, 2 * size);
  EXPECT_EQ(tree_.status().pending_bytes, 0);
  EXPECT_LT(find_path(tree_, "run/step-9").ino, find_path(tree_, "run/step-10").ino);
}

TEST_F(CopyTest, ALargeFileIsPackedWithoutBeingStaged) {
  int looks = 0;
  const auto watch = [&](uint64_t, uint64_t) {
    ++looks;
    EXPECT_LT(Os::real().disk_usage(temp_ / "store/staging"), kMiB);
  };
  ASSERT_EQ(import_error("in", "tag", {.progress = watch}), 0);
  EXPECT_GT(looks, 0);
  fs::remove_all(temp_ / "in");
  ASSERT_EQ(export_error("tag", "out"), 0);
  EXPECT_TRUE(read_file(temp_ / "out/model.bin") == model_);
}

TEST_F(CopyTest, ImportTakesABase) {
  const size_t size = save_run(2);
  ASSERT_EQ(import_error("run/step-1", "first"), 0);
  const uint64_t before = Os::real().disk_usage(temp_ / "store/packs");
  ASSERT_EQ(import_error("run/step-2", "far/away", {.base = "first"}), 0);
  EXPECT_LT(Os::real().disk_usage(temp_ / "store/packs") - before, size / 5);
  EXPECT_EQ(import_error("run/step-2", "other", {.base = "missing"}), ENOENT);
}

TEST_F(CopyTest, AFailedImportLeavesNothing) {
  EXPECT_EQ(import_error("in", "tag", {.progress = cancel}), ECANCELED);
  EXPECT_EQ(import_error("missing", "tag"), ENOENT);
  const auto disturb = [&](uint64_t, uint64_t) { write_file(temp_ / "in/model.bin", {}); };
  EXPECT_EQ(import_error("in", "tag", {.progress = disturb}), EAGAIN);
  EXPECT_TRUE(tree_.list(kRootIno).empty());
  EXPECT_EQ(errno_of([&] { tree_.sync(); }), 0);
}

TEST_F(CopyTest, ImportRefusesAnExistingNameAndClearsWhatACrashLeft) {
  tree_.make(kRootIno, ".ckptfs-draft-0-1", own_node(S_IFDIR | 0755));
  ASSERT_EQ(import_error("in", "tag"), 0);
  EXPECT_EQ(import_error("in", "tag"), EEXIST);
  EXPECT_EQ(import_error("in", ""), EEXIST);
  EXPECT_EQ(import_error("in", "tag/model.bin/below"), ENOTDIR);
  EXPECT_EQ(tree_.list(kRootIno).size(), 1);
}

TEST_F(CopyTest, LinksThatLeadOutAreReportedAndNeverFollowed) {
  write_file(temp_ / "outside/kept", bytes_of("kept"));
  fs::create_symlink("../outside", temp_ / "in/up");
  EXPECT_EQ(ops::import_path(tree_, temp_ / "in", "tag").warnings.size(), 1);
  ASSERT_EQ(export_error("tag", "out"), 0);
  EXPECT_TRUE(fs::is_symlink(temp_ / "out/up"));
  EXPECT_EQ(export_error("tag/up", "out2"), ENOENT);
}

TEST_F(CopyTest, NoTensorNameLeadsOutOfACopyOfParams) {
  std::vector<NamedTensor> tensors;
  for (const std::string& name : {std::string("../../up"), temp_ / "absolute", std::string(".."),
                                  std::string("."), std::string("a\0/b", 4)}) {
    tensors.push_back(random_weights(name, DType::f32, {2}, 1));
  }
  write_file(temp_ / "in/model.bin", safetensors_bytes(tensors));
  ASSERT_EQ(import_error("in", "tag"), 0);
  ASSERT_EQ(export_error("tag/.params/model.bin", "a/b/out"), 0);
  size_t arrays = 0;
  for (const auto& entry : fs::recursive_directory_iterator(temp_.path())) {
    const fs::path& path = entry.path();
    if (path.extension() != ".npy") continue;
    EXPECT_EQ(path.parent_path(), temp_ / "a/b/out");
    ++arrays;
  }
  EXPECT_EQ(arrays, tensors.size());
}

TEST_F(CopyTest, ExportOverwritesNothing) {
  ASSERT_EQ(import_error("in", "tag"), 0);
  write_file(temp_ / "full/model.bin", bytes_of("mine"));
  fs::create_directory(temp_ / "empty");
  fs::create_symlink("empty", temp_ / "link");
  fs::create_symlink("nowhere", temp_ / "dangling");
  for (const char* destination : {"full", "full/model.bin", "link", "link/", "dangling"}) {
    EXPECT_EQ(export_error("tag", destination), EEXIST) << destination;
    EXPECT_EQ(export_error("tag/model.bin", destination), EEXIST) << destination;
  }
  EXPECT_EQ(text_of(read_file(temp_ / "full/model.bin")), "mine");
  EXPECT_TRUE(fs::is_empty(temp_ / "empty"));
}

TEST_F(CopyTest, ExportFillsAnEmptyFolderOrLeavesItEmpty) {
  ASSERT_EQ(import_error("in", "tag"), 0);
  fs::create_directory(temp_ / "out");
  EXPECT_EQ(export_error("tag", "out", cancel), ECANCELED);
  EXPECT_EQ(export_error("tag", "out/new", cancel), ECANCELED);
  EXPECT_TRUE(fs::is_empty(temp_ / "out"));
  ASSERT_EQ(export_error("tag", "out"), 0);
  EXPECT_EQ(read_file(temp_ / "out/model.bin"), model_);
  EXPECT_EQ(Os::real().list(temp_ / "out").size(), 2);
}

TEST_F(CopyTest, SingleFilesAndLinksToTagsWork) {
  ASSERT_EQ(import_error("in/model.bin", "run/last.ckpt"), 0);
  tree_.make(kRootIno, "latest", {.mode = S_IFLNK | 0777, .target = "./run/../run"});
  tree_.make(kRootIno, "loop", {.mode = S_IFLNK | 0777, .target = "loop"});
  ASSERT_EQ(export_error("latest/last.ckpt", "copy.ckpt"), 0);
  EXPECT_EQ(read_file(temp_ / "copy.ckpt"), model_);
  EXPECT_EQ(export_error("loop", "out"), ELOOP);
}

}  // namespace
}  // namespace ckptfs::test
