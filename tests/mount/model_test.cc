// Seeded random operations, done through the same system calls on a mount and on a plain folder.

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <map>
#include <random>

#include "base/hash.h"
#include "base/text.h"
#include "support/checkpoints.h"
#include "support/mount.h"

namespace ckptfs::test {
namespace {

constexpr size_t kOpenSlots = 4;
constexpr size_t kLargestOffset = 700'000;

std::string outcome_of(int64_t result) {
  return result < 0 ? fmt::format("errno {}", errno) : std::to_string(result);
}

// One folder and the operations on it. Two of them with one seed make the same calls.
class RandomUser {
 public:
  RandomUser(std::string root, uint64_t seed) : root_(std::move(root)), random_(seed) {}

  // Returns what was done and all that it gave back.
  std::string step() {
    const uint64_t choice = below(100);
    if (choice < 30) return change_names(choice);
    if (choice < 40) return change_attributes(choice - 30);
    if (choice < 48) return save_checkpoint();
    Descriptor& slot = slots_[below(kOpenSlots)];
    return choice < 60 || !slot ? reopen(slot) : use_file(slot.get(), choice % 10);
  }

  void close_all() { slots_ = {}; }

 private:
  uint64_t below(uint64_t limit) { return random_() % limit; }

  std::string path() {
    constexpr std::array kFolders{"", "", "/d", "/e", "/d/e"};
    constexpr std::array kNames{"/a", "/b", "/d", "/e", "/\xff \n*"};
    const char* folder = kFolders[below(kFolders.size())];
    return root_ + folder + kNames[below(kNames.size())];
  }

  std::string change_names(uint64_t choice) {
    const std::string one = path();
    const std::string other = path();
    const char* from = one.c_str();
    const char* to = other.c_str();
    constexpr std::array<unsigned, 4> kRenameFlags{0, 0, RENAME_NOREPLACE, RENAME_EXCHANGE};
    if (choice < 7) return "mkdir " + outcome_of(mkdir(from, 0755));
    if (choice < 10) return "rmdir " + outcome_of(rmdir(from));
    if (choice < 16) return "unlink " + outcome_of(unlink(from));
    if (choice < 19) return "link " + outcome_of(link(from, to));
    if (choice < 20) return "symlink " + outcome_of(symlink("a", to));
    return "rename " + outcome_of(renameat2(AT_FDCWD, from, AT_FDCWD, to, kRenameFlags[below(4)]));
  }

  std::string change_attributes(uint64_t choice) {
    const std::string file = path();
    const std::string key = fmt::format("user.{}", below(2));
    const Bytes value = random_bytes(below(20), 1);
    const auto flags = static_cast<int>(below(3));
    if (choice < 2) return "chmod " + outcome_of(chmod(file.c_str(), 0700 | below(0100)));
    if (choice < 5) {
      const auto size = static_cast<off_t>(below(kLargestOffset));
      return "truncate " + outcome_of(truncate(file.c_str(), size));
    }
    if (choice < 7) {
      return "setxattr " +
             outcome_of(setxattr(file.c_str(), key.c_str(), value.data(), value.size(), flags));
    }
    if (choice < 8) return "removexattr " + outcome_of(removexattr(file.c_str(), key.c_str()));
    const timespec when{.tv_sec = static_cast<time_t>(below(1000)), .tv_nsec = 123};
    const std::array times{when, when};
    return "utimens " + outcome_of(utimensat(AT_FDCWD, file.c_str(), times.data(), 0));
  }

  std::string save_checkpoint() {
    nudge(model_, 0.02, random_());
    const Bytes bytes = safetensors_bytes(model_);
    const Descriptor file(open(path().c_str(), O_WRONLY | O_CREAT | O_TRUNC, 0644));
    return "save " + outcome_of(file ? write(file.get(), bytes.data(), bytes.size()) : -1);
  }

  std::string reopen(Descriptor& slot) {
    constexpr std::array kFlags{O_RDONLY,
                                O_RDWR,
                                O_RDWR | O_CREAT,
                                O_RDWR | O_CREAT | O_EXCL,
                                O_WRONLY | O_CREAT | O_TRUNC,
                                O_RDWR | O_CREAT | O_APPEND};
    const std::string file = path();
    slot = Descriptor(open(file.c_str(), kFlags[below(kFlags.size())], 0644));
    const std::string outcome = outcome_of(slot ? 0 : -1);
    if (slot && std::filesystem::is_directory(file)) slot = {};
    return "open " + outcome;
  }

  std::string use_file(int fd, uint64_t choice) {
    const auto offset = static_cast<off_t>(below(kLargestOffset));
    const size_t size = 1 + below(below(2) == 0 ? 100 : 300'000);
    Bytes bytes = random_bytes(size, random_());
    if (choice < 2) return "pwrite " + outcome_of(pwrite(fd, bytes.data(), size, offset));
    if (choice < 3) return "write " + outcome_of(write(fd, bytes.data(), size));
    if (choice < 4) return "ftruncate " + outcome_of(ftruncate(fd, below(4) == 0 ? 0 : offset));
    if (choice < 5) return "fsync " + outcome_of(fsync(fd));
    if (choice < 7) return use_mapping(fd, choice == 5 ? MAP_SHARED : MAP_PRIVATE, offset);
    const std::string outcome = outcome_of(pread(fd, bytes.data(), size, offset / 2));
    return fmt::format("pread {} {}", outcome, hash64(bytes));
  }

  static std::string use_mapping(int fd, int sharing, off_t offset) {
    struct stat status{};
    if (fstat(fd, &status) != 0) return "fstat " + outcome_of(-1);
    const size_t size = status.st_size;
    void* mapped = mmap(nullptr, size, PROT_READ | PROT_WRITE, sharing, fd, 0);
    if (mapped == MAP_FAILED) return "mmap " + outcome_of(-1);
    const MutableBytes bytes(static_cast<uint8_t*>(mapped), size);
    bytes[offset % size] ^= 0x55;
    const uint64_t hash = hash64(bytes);
    munmap(mapped, size);
    return fmt::format("mmap {} {} links {}", size, hash, status.st_nlink);
  }

  std::string root_;
  std::mt19937_64 random_;
  std::array<Descriptor, kOpenSlots> slots_;
  std::vector<NamedTensor> model_{random_weights("w", DType::bf16, {300, 1000}, 1),
                                  random_weights("b", DType::f32, {300}, 2)};
};

// With `identities`, also what only the same filesystem can be expected to repeat.
std::string describe_folder(const std::string& root, bool identities) {
  std::map<std::string, std::string> described;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(root)) {
    const std::string path = entry.path();
    struct stat status{};
    EXPECT_EQ(lstat(path.c_str(), &status), 0);
    std::string text = fmt::format("{:o}", status.st_mode);
    if (!S_ISDIR(status.st_mode)) text += fmt::format(" links {}", status.st_nlink);
    if (S_ISLNK(status.st_mode)) text += std::filesystem::read_symlink(path);
    if (S_ISREG(status.st_mode))
      text += fmt::format(" {} {}", status.st_size, hash64(read_file(path)));
    for (const char* key : {"user.0", "user.1"}) {
      std::array<uint8_t, 32> value{};
      const std::string size = outcome_of(lgetxattr(path.c_str(), key, value.data(), value.size()));
      text += fmt::format(" {} {}", size, hash64(value));
    }
    if (identities) {
      text += fmt::format(" {} {} {}.{}", status.st_ino, status.st_nlink, status.st_mtim.tv_sec,
                          status.st_mtim.tv_nsec);
    } else if (status.st_mtim.tv_sec < 1000) {
      text += fmt::format(" {}.{}", status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    }
    described[path.substr(root.size())] = text;
  }
  std::string lines;
  for (const auto& [path, text] : described)
    lines += fmt::format("{}: {}\n", printable(path), text);
  return lines;
}

class AgainstAPlainFolder : public MountTest, public testing::WithParamInterface<uint64_t> {};

TEST_P(AgainstAPlainFolder, RandomOperationsAgreeAcrossPackingAndRemounts) {
  const std::string plain = temp_ / "plain";
  std::filesystem::create_directory(plain);
  mount({"--trash", "0"});
  const uint64_t seed = GetParam() + 100 * GTEST_FLAG_GET(random_seed);
  RandomUser expected(plain, seed);
  RandomUser actual(mount_point_, seed);
  for (int round = 0; round < 6; ++round) {
    for (int step = 0; step < 150; ++step) {
      ASSERT_EQ(actual.step(), expected.step()) << "round " << round << ", step " << step;
    }
    const bool remounts = round % 2 == 1;
    if (remounts) {
      expected.close_all();
      actual.close_all();
    }
    const auto before = describe_folder(mount_point_, true);
    if (remounts) {
      remount();
    } else {
      ASSERT_TRUE(succeeds({"sync", mount_point_}));
    }
    ASSERT_EQ(describe_folder(mount_point_, true), before) << "round " << round;
    ASSERT_EQ(describe_folder(mount_point_, false), describe_folder(plain, false));
  }
}

INSTANTIATE_TEST_SUITE_P(Seeds, AgainstAPlainFolder, testing::Range<uint64_t>(1, 4));

}  // namespace
}  // namespace ckptfs::test
