#pragma once

#include <gtest/gtest.h>
#include <sys/types.h>

#include <ostream>
#include <string>
#include <vector>

#include "base/os.h"
#include "support/files.h"

namespace ckptfs::test {

using Words = std::vector<std::string>;

struct Outcome {
  int status = -1;  // the exit status, or 128 plus the signal
  std::string out;
  std::string err;
};
std::ostream& operator<<(std::ostream& stream, const Outcome& outcome);

// A child process whose output is kept. Destruction kills it.
class Process {
 public:
  explicit Process(Words words);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  void signal(int number) const;
  // Gives up after a minute.
  Outcome finish();

 private:
  Descriptor out_;
  Descriptor err_;
  pid_t pid_ = 0;
};

// The path of the ckptfs program under test. CKPTFS_PROGRAM names another than the build's.
std::string program();
Outcome run_ckptfs(Words arguments);

testing::AssertionResult succeeds(const Words& arguments);
// The command must exit with `status` and have each of `phrases` in its standard error.
testing::AssertionResult fails_saying(const Outcome& outcome, const Words& phrases, int status = 1);

// Polls for up to a minute.
bool eventually(const std::function<bool()>& condition);
// Sorted.
Words names_in(const std::string& folder);
bool is_mounted(const std::string& mount_point);

// A store and a mount point in a new folder. Skips the test where FUSE is missing, and clears
// whatever is still mounted afterwards.
class MountTest : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  // These throw if the command fails.
  void mount(const Words& flags = {}) const;
  void unmount() const;
  void remount() const;
  // As `mount -f`, for tests that signal the process. Returns once it is serving.
  std::unique_ptr<Process> mount_in_front() const;
  // Leaves a stale mount point.
  void mount_and_kill() const;

  // A path in the mount.
  std::string at(std::string_view name) const;

  TempDir temp_;
  std::string store_ = temp_ / "store";
  std::string mount_point_ = temp_ / "ckpt";

 private:
  // With the flag in CKPTFS_TEST_MOUNT_FLAG, so that the same tests can run on both write paths.
  Words mount_arguments(const Words& flags) const;
};

}  // namespace ckptfs::test
