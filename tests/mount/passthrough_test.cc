// Files that the kernel writes by itself, so that the daemon sees none of their writes.

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>

#include "base/error.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

constexpr int kWriteOnly = O_WRONLY | O_CREAT | O_TRUNC;
constexpr int kTemporary = O_RDWR | O_CREAT | O_EXCL;

class SharedMap {
 public:
  SharedMap(const Descriptor& file, size_t size, int protection)
      : bytes_(static_cast<uint8_t*>(mmap(nullptr, size, protection, MAP_SHARED, file.get(), 0)),
               size) {
    if (bytes_.data() == MAP_FAILED) fail_errno("map", "a file");
  }
  SharedMap(const SharedMap&) = delete;
  SharedMap& operator=(const SharedMap&) = delete;
  ~SharedMap() { munmap(bytes_.data(), bytes_.size()); }
  MutableBytes bytes() const { return bytes_; }

 private:
  MutableBytes bytes_;
};

Bytes joined(Bytes first, const Bytes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

class PassthroughTest : public MountTest {
 protected:
  void SetUp() override {
    MountTest::SetUp();
    if (IsSkipped()) return;
    daemon_ = mount_in_front();
    if (!status_has(R"("passthrough": true)")) GTEST_SKIP() << "no passthrough here";
    std::filesystem::create_directories(at("run/step-1"));
  }

  bool status_has(std::string_view text) const {
    return run_ckptfs({"status", "--json", mount_point_}).out.find(text) != std::string::npos;
  }

  Descriptor opened(int flags) const {
    Descriptor file(open(path_.c_str(), flags | O_CLOEXEC, 0644));
    if (!file) fail_errno("open", path_);
    return file;
  }

  // On the other path, a staging file is made only by the first write.
  Descriptor lent(int flags) const {
    EXPECT_TRUE(succeeds({"sync", mount_point_}));
    Descriptor file = opened(flags);
    EXPECT_EQ(names_in(store_ + "/staging").size(), 1U);
    return file;
  }

  static void put(const Descriptor& file, ByteView bytes) {
    ASSERT_EQ(write(file.get(), bytes.data(), bytes.size()), std::ssize(bytes));
  }

  Outcome latest() const { return run_ckptfs({"latest", at("run")}); }

  void expect_stored(const Bytes& bytes) {
    EXPECT_TRUE(read_file(path_) == bytes);
    EXPECT_TRUE(succeeds({"sync", mount_point_}));
    EXPECT_TRUE(status_has(R"("pending_files": 0)"));
    remount();
    EXPECT_TRUE(read_file(path_) == bytes);
    EXPECT_TRUE(succeeds({"verify", mount_point_}));
  }

  const std::string path_ = at("run/step-1/model.bin");
  const Bytes first_ = random_bytes(300'000, 1);
  const Bytes second_ = random_bytes(200'001, 2);
  std::unique_ptr<Process> daemon_;
};

TEST_F(PassthroughTest, TheLogSaysWhichPathIsInUseAndAnOptionTurnsItOff) {
  const auto log = [&] { return std::string(text_of(read_file(store_ + "/log"))); };
  remount();
  EXPECT_NE(log().find("with passthrough"), std::string::npos);
  unmount();
  mount({"--no-passthrough"});
  EXPECT_NE(log().find("no passthrough: it is turned off"), std::string::npos);
  EXPECT_TRUE(status_has(R"("passthrough": false)"));
  const Descriptor file = opened(kWriteOnly);
  EXPECT_EQ(names_in(store_ + "/staging"), Words());
}

TEST_F(PassthroughTest, ClosingADuplicateDoesNotFinishTheFile) {
  {
    const Descriptor file = lent(kWriteOnly);
    put(file, first_);
    close(dup(file.get()));
    EXPECT_TRUE(succeeds({"sync", mount_point_}));
    EXPECT_TRUE(fails_saying(latest(), {"still being written"}));
    EXPECT_EQ(std::filesystem::file_size(path_), first_.size());
    put(file, second_);
  }
  EXPECT_EQ(latest().status, 0);
  expect_stored(joined(first_, second_));
}

TEST_F(PassthroughTest, AMappingThatOutlivesItsDescriptorStillWrites) {
  {
    Descriptor file = lent(kTemporary);
    ASSERT_EQ(ftruncate(file.get(), std::ssize(first_)), 0);
    const SharedMap mapping(file, first_.size(), PROT_READ | PROT_WRITE);
    file = {};
    EXPECT_TRUE(succeeds({"sync", mount_point_}));
    copy_bytes(first_, mapping.bytes().data());
    EXPECT_TRUE(read_file(path_) == first_);
  }
  EXPECT_EQ(latest().status, 0);
  expect_stored(first_);
}

TEST_F(PassthroughTest, AReaderThatStaysHoldsNothingUpAndSeesLaterWrites) {
  {
    Descriptor writer = lent(kWriteOnly);
    put(writer, first_);
    const Descriptor reader = opened(O_RDONLY);
    const SharedMap mapping(reader, second_.size(), PROT_READ);
    writer = {};
    EXPECT_EQ(latest().status, 0);
    EXPECT_TRUE(succeeds({"snapshot", at("run/step-1"), at("kept")}));
    EXPECT_TRUE(succeeds({"sync", mount_point_}));

    put(opened(kWriteOnly), second_);
    EXPECT_TRUE(same_bytes(mapping.bytes(), second_));
    put(opened(O_WRONLY | O_APPEND), first_);
    EXPECT_TRUE(read_file(path_) == joined(second_, first_));
  }
  expect_stored(joined(second_, first_));
  EXPECT_TRUE(read_file(at("kept/model.bin")) == first_);
  EXPECT_TRUE(succeeds({"restore", path_}));
  EXPECT_TRUE(read_file(path_) == first_);
}

TEST_F(PassthroughTest, OpeningItForWritingBesideSuchAReaderChangesNothing) {
  write_file(path_, first_);
  {
    Descriptor writer = lent(kWriteOnly);
    put(writer, second_);
    const Descriptor reader = opened(O_RDONLY);
    writer = {};
    const auto saved_at = std::filesystem::last_write_time(path_);
    opened(O_RDWR);
    EXPECT_TRUE(succeeds({"gc", mount_point_}));
    EXPECT_EQ(std::filesystem::last_write_time(path_), saved_at);
  }
  EXPECT_TRUE(succeeds({"restore", path_}));
  EXPECT_TRUE(read_file(path_) == first_);
}

TEST_F(PassthroughTest, NorDoesSuchAReaderHoldUpTheUpload) {
  unmount();
  mount({"--remote", temp_ / "remote", "--push"});
  Descriptor writer = lent(kWriteOnly);
  put(writer, first_);
  const Descriptor reader = opened(O_RDONLY);
  writer = {};
  EXPECT_TRUE(eventually([&] {
    EXPECT_FALSE(status_has("being written"));
    return status_has(R"("unpushed_bytes": 0)");
  }));
}

TEST_F(PassthroughTest, ACopyOfAnIncompleteFileIsIncomplete) {
  {
    const Descriptor unfinished(open(at("unfinished").c_str(), kWriteOnly | O_CLOEXEC, 0644));
    ASSERT_EQ(ftruncate(unfinished.get(), 100'000), 0);
    put(unfinished, bytes_of("start"));
  }
  {
    const Descriptor copy = lent(kWriteOnly);
    const Descriptor source(open(at("unfinished").c_str(), O_RDONLY | O_CLOEXEC));
    ASSERT_EQ(copy_file_range(source.get(), nullptr, copy.get(), nullptr, kMiB, 0), 100'000);
  }
  EXPECT_EQ(latest().status, 1);
}

TEST_F(PassthroughTest, ASnapshotOrACopyOfAnOpenFileHoldsStill) {
  {
    const Descriptor file = lent(kWriteOnly);
    put(file, second_);
    run_ckptfs({"snapshot", at("run/step-1"), at("kept")});
    ASSERT_EQ(Process({"cp", path_, at("copy")}).finish().status, 0);
    ASSERT_EQ(lseek(file.get(), 0, SEEK_SET), 0);
    put(file, first_);
  }
  expect_stored(first_);
  EXPECT_TRUE(read_file(at("kept/model.bin")) == second_);
  EXPECT_TRUE(read_file(at("copy")) == second_);
}

TEST_F(PassthroughTest, ALengthThatIsNotFilledShowsToTheByte) {
  for (const size_t missing : {size_t{1}, size_t{5000}, first_.size()}) {
    {
      const Descriptor file = lent(kWriteOnly);
      ASSERT_EQ(ftruncate(file.get(), std::ssize(first_)), 0);
      put(file, ByteView(first_).first(first_.size() - missing));
    }
    EXPECT_EQ(std::filesystem::file_size(path_), first_.size());
    EXPECT_TRUE(fails_saying(latest(), {"never written"})) << missing;
  }
}

TEST_F(PassthroughTest, WrittenZerosAndTheHolesOfASparseCopyAreWhole) {
  const Bytes zeros(20'000);
  for (const int flags : {kWriteOnly, kTemporary}) {
    for (const bool is_sparse : {false, true}) {
      std::filesystem::remove(path_);
      {
        const Descriptor file = lent(flags);
        const auto set_length = [&] { return ftruncate(file.get(), std::ssize(first_) + 20'000); };
        ASSERT_EQ(is_sparse ? 0 : set_length(), 0);
        put(file, first_);
        if (!is_sparse) put(file, zeros);
        ASSERT_EQ(set_length(), 0);
      }
      EXPECT_EQ(latest().status, 0) << flags << " " << is_sparse;
      EXPECT_TRUE(read_file(path_) == joined(first_, zeros));
    }
  }
}

TEST_F(PassthroughTest, TimesThatAreSetBeforeTheCloseStay) {
  const std::array<timespec, 2> times{timespec{1000, 1}, timespec{2000, 2}};
  for (const Bytes& bytes : {first_, Bytes()}) {
    {
      const Descriptor file = lent(kWriteOnly);
      put(file, bytes);
      ASSERT_EQ(ftruncate(file.get(), 2 * std::ssize(bytes)), 0);
      ASSERT_EQ(futimens(file.get(), times.data()), 0);
      opened(O_RDONLY);
    }
    expect_stored(joined(bytes, Bytes(bytes.size())));
    struct stat status{};
    ASSERT_EQ(stat(path_.c_str(), &status), 0);
    EXPECT_EQ(status.st_mtim.tv_sec, 2000);
  }
}

TEST_F(PassthroughTest, OverwritingAfterAnFsyncLeavesNoStaleChecksum) {
  Bytes expected = first_;
  {
    const Descriptor file = lent(kWriteOnly);
    put(file, first_);
    ASSERT_EQ(fsync(file.get()), 0);
    ASSERT_EQ(pwrite(file.get(), "x", 1, 7), 1);
    expected[7] = 'x';
  }
  expect_stored(expected);
}

TEST_F(PassthroughTest, DamageToFsyncedBytesIsFound) {
  {
    const Descriptor file = lent(kWriteOnly);
    put(file, first_);
    ASSERT_EQ(fsync(file.get()), 0);
    daemon_.reset();
  }
  const std::string staged = store_ + "/staging/" + names_in(store_ + "/staging").at(0);
  Os::real().open(staged, Os::Open::write)->write(1000, bytes_of("damage"));
  mount();
  EXPECT_EQ(latest().status, 1);
}

TEST_F(PassthroughTest, AWriterThatGoesOnAfterTheDaemonDiedLeavesAnIncompleteFile) {
  for (const bool outlasts_the_remount : {false, true}) {
    Descriptor file = lent(kWriteOnly);
    put(file, first_);
    close(dup(file.get()));
    daemon_.reset();
    if (!outlasts_the_remount) {
      put(file, second_);
      file = {};
    }
    Process({"fusermount3", "-uz", mount_point_}).finish();
    daemon_ = mount_in_front();
    EXPECT_TRUE(fails_saying(latest(), {"interrupted"}));
    EXPECT_TRUE(read_file(path_) == first_);
  }
}

TEST_F(PassthroughTest, AFileIsWholeOnceItsCloseHasReturned) {
  put(lent(kWriteOnly), first_);
  daemon_.reset();
  mount();
  EXPECT_EQ(latest().status, 0);
  expect_stored(first_);
}

}  // namespace
}  // namespace ckptfs::test
