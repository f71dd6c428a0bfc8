#include "base/os.h"

#include <fcntl.h>
#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>
#include <ctime>

#include "base/error.h"
#include "support/files.h"

namespace ckptfs {
namespace {

class RealOs : public testing::Test {
 protected:
  std::string contents() const { return std::string(text_of(test::read_file(path))); }

  Os& os = Os::real();
  test::TempDir folder;
  std::string path = folder / "file";
};

TEST_F(RealOs, OpenModesKeepOrDropTheContents) {
  EXPECT_EQ(test::errno_of([&] { os.open(path, Os::Open::write); }), ENOENT);
  os.open(path, Os::Open::create)->write(0, bytes_of("abc"));
  os.open(path, Os::Open::create)->write(3, bytes_of("d"));
  os.open(path, Os::Open::write)->write(0, bytes_of("A"));
  EXPECT_EQ(test::errno_of([&] { os.open(path, Os::Open::read)->write(0, bytes_of("x")); }), EBADF);
  EXPECT_EQ(contents(), "Abcd");
  EXPECT_EQ(os.open(path, Os::Open::replace)->size(), 0U);
}

TEST_F(RealOs, AnErrorNamesTheFileAndTheCause) {
  try {
    os.open(path, Os::Open::read);
    FAIL() << "opened a missing file";
  } catch (const Error& error) {
    EXPECT_EQ(error.what(), "cannot open " + path + ": No such file or directory");
  }
}

TEST_F(RealOs, ReadsStopAtTheEnd) {
  test::write_file(path, bytes_of("abcdef"));
  const auto file = os.open(path, Os::Open::read);
  Bytes out(4, '.');
  EXPECT_EQ(file->read_some(4, out), 2U);
  EXPECT_EQ(text_of(out), "ef..");
  EXPECT_EQ(file->read_some(100, out), 0U);
  EXPECT_EQ(test::errno_of([&] { file->read(4, out); }), EBADMSG);
}

TEST_F(RealOs, TruncatesBothWays) {
  const auto file = os.open(path, Os::Open::create);
  file->write(0, bytes_of("abcdef"));
  file->truncate(2);
  file->truncate(4);
  file->sync();
  EXPECT_EQ(contents(), std::string("ab\0\0", 4));
}

TEST_F(RealOs, OffsetsPassFourGibibytes) {
  const auto file = os.open(path, Os::Open::create);
  file->write(5 * kGiB, bytes_of("xy"));
  Bytes out(3);
  file->read(5 * kGiB - 1, out);
  EXPECT_EQ(out, (Bytes{0, 'x', 'y'}));
  EXPECT_EQ(file->size(), 5 * kGiB + 2);
  EXPECT_LT(os.disk_usage(path), kGiB);
}

TEST_F(RealOs, ALockLastsUntilItsFileCloses) {
  auto first = os.open(path, Os::Open::create);
  const auto second = os.open(path, Os::Open::write);
  EXPECT_TRUE(first->try_lock());
  EXPECT_FALSE(second->try_lock());
  first.reset();
  EXPECT_TRUE(second->try_lock());
}

TEST_F(RealOs, NewFilesAndFoldersAreTheOwnersAlone) {
  os.open(path, Os::Open::create);
  os.make_directory(folder / "sub");
  for (const std::string& made : {path, folder / "sub"}) {
    struct stat status{};
    ASSERT_EQ(stat(made.c_str(), &status), 0);
    EXPECT_EQ(status.st_mode & 077, 0U) << made;
  }
}

TEST_F(RealOs, RenamesListsAndRemoves) {
  test::write_file(path, bytes_of("old"));
  test::write_file(folder / "new", bytes_of("new"));
  os.rename(folder / "new", path);
  os.make_directory(folder / ".sub");
  os.make_directory(folder / ".sub");
  os.sync_directory(folder.path());
  std::vector<std::string> names = os.list(folder.path());
  std::ranges::sort(names);
  EXPECT_EQ(names, (std::vector<std::string>{".sub", "file"}));
  EXPECT_EQ(contents(), "new");

  EXPECT_TRUE(os.exists(path));
  os.remove(path);
  os.remove(path);
  EXPECT_FALSE(os.exists(path));
  EXPECT_EQ(test::errno_of([&] { os.list(path); }), ENOENT);
  EXPECT_EQ(test::errno_of([&] { os.sync_directory(path); }), ENOENT);
}

TEST_F(RealOs, DiskUsageCountsNestedFiles) {
  test::write_file(folder / "a/b/file", test::random_bytes(kMiB, 1));
  os.open(folder / "a/b/file", Os::Open::write)->sync();
  EXPECT_GE(os.disk_usage(folder.path()), kMiB);
  EXPECT_LT(os.disk_usage(folder.path()), 2 * kMiB);
  EXPECT_EQ(os.disk_usage(path), 0U);
}

TEST_F(RealOs, DescribesTheMachine) {
  const DiskSpace space = os.space(folder.path());
  EXPECT_GT(space.available, 0U);
  EXPECT_GE(space.total, space.available);
  EXPECT_EQ(os.boot_id().size(), 36U);
  EXPECT_EQ(os.boot_id(), os.boot_id());
  EXPECT_LT(std::abs(os.now() / kSecond - std::time(nullptr)), 60);
}

TEST(Descriptor, ClosesWhenItsLastOwnerGoes) {
  const int fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
  {
    Descriptor owner;
    EXPECT_FALSE(owner);
    owner = Descriptor(fd);
    const Descriptor heir(std::move(owner));
    EXPECT_NE(fcntl(heir.get(), F_GETFD), -1);
  }
  EXPECT_EQ(fcntl(fd, F_GETFD), -1);
}

}  // namespace
}  // namespace ckptfs
