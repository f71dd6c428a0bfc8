// What programs see on a mount.

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <thread>

#include "base/error.h"
#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

namespace fs = std::filesystem;

int error_from(ssize_t result) {
  return result < 0 ? errno : 0;
}

class Mapping {
 public:
  Mapping(const Descriptor& file, size_t size, int protection)
      : bytes(static_cast<uint8_t*>(mmap(nullptr, size, protection, MAP_SHARED, file.get(), 0)),
              size) {
    if (bytes.data() == MAP_FAILED) fail_errno("map", "a file");
  }
  ~Mapping() { munmap(bytes.data(), bytes.size()); }

  const MutableBytes bytes;
};

class FilesTest : public MountTest {
 protected:
  void SetUp() override {
    MountTest::SetUp();
    if (!IsSkipped()) mount();
  }

  Descriptor open_at(std::string_view name, int flags) const {
    Descriptor file(open(at(name).c_str(), flags | O_CLOEXEC, 0644));
    if (!file) fail_errno("open", name);
    return file;
  }

  struct stat stat_at(std::string_view name) const {
    struct stat status{};
    if (lstat(at(name).c_str(), &status) != 0) fail_errno("inspect", name);
    return status;
  }

  std::string text_at(std::string_view name) const {
    return std::string(text_of(read_file(at(name))));
  }
};

TEST_F(FilesTest, CheckpointsReadBackExactlyAfterARemount) {
  std::vector tensors{random_weights("w", DType::bf16, {1024, 1031}, 1)};
  std::vector<Bytes> saved;
  const auto path = [&](int step) { return at(fmt::format("step-{}/model.safetensors", step)); };
  for (int step = 0; step < 3; ++step) {
    nudge(tensors, 0.01, step);
    write_file(path(step), saved.emplace_back(safetensors_bytes(tensors)));
  }
  remount();
  EXPECT_EQ(names_in(mount_point_), (Words{"step-0", "step-1", "step-2"}));
  EXPECT_LT(Os::real().disk_usage(store_ + "/packs"), saved[0].size());
  const Mapping mapped(open_at("step-2/model.safetensors", O_RDONLY), saved[2].size(), PROT_READ);
  EXPECT_TRUE(std::ranges::equal(mapped.bytes, saved[2]));
  for (int step = 0; step < 3; ++step) EXPECT_EQ(read_file(path(step)), saved[step]);
}

TEST_F(FilesTest, ParameterFilesFollowTheirCheckpoint) {
  for (const uint64_t seed : {1, 2}) {
    const NamedTensor tensor = random_weights("w", DType::f32, {100 * seed}, seed);
    write_file(at("tag/model.safetensors"), safetensors_bytes({tensor}));
    ASSERT_TRUE(succeeds({"sync", mount_point_}));
    EXPECT_TRUE(text_at("tag/.params/model.safetensors/w.npy").ends_with(text_of(tensor.values)));
  }
  EXPECT_EQ(names_in(at("tag")), Words{"model.safetensors"});
  fs::remove(at("tag/model.safetensors"));
  EXPECT_FALSE(fs::exists(at("tag/.params/model.safetensors/w.npy")));
}

TEST_F(FilesTest, AWritingOpenCanBeMappedShared) {
  {
    const Descriptor file = open_at("array", O_RDWR | O_CREAT);
    ASSERT_EQ(ftruncate(file.get(), 10000), 0);
    const Mapping mapped(file, 10000, PROT_READ | PROT_WRITE);
    std::ranges::fill(mapped.bytes, 'm');
    ASSERT_EQ(pwrite(file.get(), "w", 1, 5000), 1);
    EXPECT_EQ(mapped.bytes[5000], 'w');
  }
  remount();
  EXPECT_EQ(text_at("array"), std::string(5000, 'm') + 'w' + std::string(4999, 'm'));
}

TEST_F(FilesTest, ReadersNeverSeeStalePages) {
  write_file(at("file"), bytes_of("old old"));
  const Descriptor writer = open_at("file", O_WRONLY);
  const Descriptor reader = open_at("file", O_RDONLY);
  const Mapping mapped(reader, 7, PROT_READ);
  EXPECT_EQ(text_of(mapped.bytes), "old old");
  ASSERT_EQ(pwrite(writer.get(), "new", 3, 0), 3);
  EXPECT_EQ(text_of(mapped.bytes), "new old");
  ASSERT_EQ(pwrite(writer.get(), "new!", 4, 4), 4);
  std::string seen(8, ' ');
  ASSERT_EQ(pread(reader.get(), seen.data(), 8, 0), 8);
  EXPECT_EQ(seen, "new new!");
  write_file(at("file"), bytes_of("cut"));
  EXPECT_EQ(text_at("file"), "cut");
}

TEST_F(FilesTest, AReaderThatRacesWithRewritesGetsOnlyWhatWasWritten) {
  const std::string path = at("status.txt");
  const Bytes text(5000, 'x');
  write_file(path, text);
  std::atomic<bool> is_done = false;
  std::atomic<int> wrong_reads = 0;
  const auto read_on = [&] {
    for (Bytes seen(9000); !is_done;) {
      const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
      const ssize_t count = std::max<ssize_t>(0, read(file.get(), seen.data(), seen.size()));
      wrong_reads += std::count(seen.begin(), seen.begin() + count, 'x') != count ? 1 : 0;
    }
  };
  {
    const std::array readers{std::jthread(read_on), std::jthread(read_on)};
    for (uint64_t round = 0; round < 600 / kSweepStride; ++round) {
      const Descriptor file(open(path.c_str(), O_WRONLY | O_TRUNC | O_CLOEXEC));
      EXPECT_EQ(write(file.get(), text.data(), text.size()), std::ssize(text));
    }
    is_done = true;
  }
  EXPECT_EQ(wrong_reads, 0);
}

TEST_F(FilesTest, AppendsFromManyWritersAllLand) {
  write_file(at("log"), bytes_of("start"));
  std::vector<std::jthread> writers;
  for (const char letter : {'w', 'x', 'y', 'z'}) {
    writers.emplace_back([this, letter] {
      const Descriptor file = open_at("log", O_WRONLY | O_APPEND);
      for (int i = 0; i < 100; ++i) EXPECT_EQ(write(file.get(), &letter, 1), 1);
    });
  }
  writers.clear();
  const std::string log = text_at("log");
  EXPECT_TRUE(log.starts_with("start"));
  for (const char letter : {'w', 'x', 'y', 'z'}) EXPECT_EQ(std::ranges::count(log, letter), 100);
}

TEST_F(FilesTest, AnOpenFileOutlivesItsName) {
  const Descriptor file = open_at("gone", O_RDWR | O_CREAT);
  fs::remove(at("gone"));
  ASSERT_EQ(pwrite(file.get(), "abc", 3, 0), 3);
  ASSERT_EQ(ftruncate(file.get(), 2), 0);
  ASSERT_EQ(fsync(file.get()), 0);
  std::string seen(3, '.');
  EXPECT_EQ(pread(file.get(), seen.data(), 3, 0), 2);
  EXPECT_EQ(seen, "ab.");
}

TEST_F(FilesTest, RenameFlagsLinksAndSpecialFilesLast) {
  write_file(at("a"), bytes_of("A"));
  write_file(at("b"), bytes_of("B"));
  const Descriptor top = open_at("", O_RDONLY);
  EXPECT_EQ(error_from(renameat2(top.get(), "a", top.get(), "b", RENAME_NOREPLACE)), EEXIST);
  ASSERT_EQ(renameat2(top.get(), "a", top.get(), "b", RENAME_EXCHANGE), 0);
  fs::create_hard_link(at("a"), at("hard"));
  fs::create_symlink("b", at("soft"));
  ASSERT_EQ(mkfifo(at("pipe").c_str(), 0600), 0);
  EXPECT_EQ(fsync(top.get()), 0);
  EXPECT_EQ(text_at("hard") + text_at("soft"), "BA");
  EXPECT_EQ(stat_at("a").st_nlink, 2);
  EXPECT_EQ(stat_at("pipe").st_mode, S_IFIFO | 0600);
}

TEST_F(FilesTest, AttributesSurviveARemount) {
  write_file(at("file"), bytes_of("text"));
  const std::string path = at("file");
  const std::array<timespec, 2> times{{{5, 6}, {-7, 8}}};
  ASSERT_EQ(chmod(path.c_str(), 0604), 0);
  ASSERT_EQ(utimensat(AT_FDCWD, path.c_str(), times.data(), 0), 0);
  ASSERT_EQ(setxattr(path.c_str(), "user.step", "100", 3, XATTR_CREATE), 0);
  EXPECT_EQ(error_from(setxattr(path.c_str(), "user.step", "", 0, XATTR_CREATE)), EEXIST);
  const ino_t ino = stat_at("file").st_ino;
  remount();

  const struct stat status = stat_at("file");
  EXPECT_EQ(status.st_ino, ino);
  EXPECT_EQ(status.st_mode, S_IFREG | 0604);
  EXPECT_EQ(status.st_mtim.tv_sec, -7);
  EXPECT_EQ(status.st_mtim.tv_nsec, 8);
  std::array<char, 32> text{};
  EXPECT_EQ(error_from(getxattr(path.c_str(), "user.step", text.data(), 2)), ERANGE);
  EXPECT_EQ(getxattr(path.c_str(), "user.step", text.data(), text.size()), 3);
  EXPECT_STREQ(text.data(), "100");
  EXPECT_EQ(listxattr(path.c_str(), text.data(), text.size()), 10);
  EXPECT_STREQ(text.data(), "user.step");
  ASSERT_EQ(removexattr(path.c_str(), "user.step"), 0);
  EXPECT_EQ(error_from(getxattr(path.c_str(), "user.step", nullptr, 0)), ENODATA);
}

TEST_F(FilesTest, CopyingWithAttributesKeepsTheMode) {
  write_file(temp_ / "plain", bytes_of("text"));
  fs::permissions(temp_ / "plain", fs::perms(0754));
  ASSERT_EQ(Process({"cp", "-a", temp_ / "plain", at("copy")}).finish().status, 0);
  EXPECT_EQ(stat_at("copy").st_mode, S_IFREG | 0754);
}

TEST_F(FilesTest, RemovingWhileListingSkipsNothing) {
  constexpr int kCount = 600;  // more than one reply holds
  for (int i = 0; i < kCount; ++i) fs::create_directory(at(fmt::format("{:0200}", i)));
  int seen = 0;
  for (const auto& entry : fs::directory_iterator(mount_point_)) seen += fs::remove(entry) ? 1 : 0;
  EXPECT_EQ(seen, kCount);
  EXPECT_TRUE(fs::is_empty(mount_point_));
}

TEST_F(FilesTest, LocksAllocationTerminalQueriesAndSpaceBehave) {
  const Descriptor first = open_at("file", O_RDWR | O_CREAT);
  const Descriptor second = open_at("file", O_RDWR);
  ASSERT_EQ(flock(first.get(), LOCK_EX), 0);
  EXPECT_EQ(error_from(flock(second.get(), LOCK_EX | LOCK_NB)), EWOULDBLOCK);
  EXPECT_EQ(isatty(first.get()) == 0 ? errno : 0, ENOTTY);
  EXPECT_EQ(fallocate(first.get(), 0, 0, 5000), 0);
  EXPECT_EQ(read_file(at("file")), Bytes(5000));
  EXPECT_EQ(fs::space(mount_point_).capacity / kMiB, fs::space(store_).capacity / kMiB);
}

TEST_F(FilesTest, DamageGivesAnErrorAndALogLine) {
  write_file(at("file"), random_bytes(2 * kMiB, 1));
  unmount();
  for (const auto& pack : fs::directory_iterator(store_ + "/packs")) {
    Os::real().open(pack.path(), Os::Open::write)->write(pack.file_size() / 2, Bytes(64 * kKiB));
  }
  mount();
  EXPECT_EQ(errno_of([&] { read_file(at("file")); }), EIO);
  EXPECT_NE(text_of(read_file(store_ + "/log")).find("cannot read inode"), std::string::npos);
}

}  // namespace
}  // namespace ckptfs::test
