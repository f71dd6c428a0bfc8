#include "support/mount.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/statfs.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::test {
namespace {

constexpr int kSignalStatus = 128;
constexpr int kFuseMagic = 0x65735546;

std::string captured(const Descriptor& fd) {
  return std::string(text_of(read_file(fmt::format("/proc/self/fd/{}", fd.get()))));
}

void must_succeed(const Words& arguments) {
  const testing::AssertionResult result = succeeds(arguments);
  if (!result) fail(EIO, "{}", result.message());
}

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) {
  return stream << "exit status " << outcome.status << "\n" << outcome.out << outcome.err;
}

Process::Process(Words words)
    : out_(memfd_create("out", MFD_CLOEXEC)), err_(memfd_create("err", MFD_CLOEXEC)) {
  std::vector<char*> argv;
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, out_.get(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&actions, err_.get(), STDERR_FILENO);
  const int code = posix_spawnp(&pid_, argv[0], &actions, nullptr, argv.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(code, "cannot run {}", words[0]);
}

Process::~Process() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

void Process::signal(int number) const {
  if (pid_ != 0) kill(pid_, number);
}

Outcome Process::finish() {
  int status = 0;
  const auto ended = [&] { return waitpid(pid_, &status, WNOHANG) == pid_; };
  if (!eventually(ended)) return {.err = captured(err_) + "(timed out)"};
  pid_ = 0;
  return {WIFEXITED(status) ? WEXITSTATUS(status) : kSignalStatus + WTERMSIG(status),
          captured(out_), captured(err_)};
}

std::string program() {
  const char* other = std::getenv("CKPTFS_PROGRAM");
  return other != nullptr ? other : CKPTFS_PROGRAM;
}

Outcome run_ckptfs(Words arguments) {
  arguments.insert(arguments.begin(), program());
  return Process(std::move(arguments)).finish();
}

testing::AssertionResult succeeds(const Words& arguments) {
  const Outcome outcome = run_ckptfs(arguments);
  if (outcome.status == 0) return testing::AssertionSuccess();
  return testing::AssertionFailure() << "ckptfs " << arguments[0] << ": " << outcome;
}

testing::AssertionResult fails_saying(const Outcome& outcome, const Words& phrases, int status) {
  if (outcome.status != status) return testing::AssertionFailure() << outcome;
  for (const std::string& phrase : phrases) {
    if (outcome.err.find(phrase) != std::string::npos) continue;
    return testing::AssertionFailure() << "no '" << phrase << "' in " << outcome;
  }
  return testing::AssertionSuccess();
}

bool eventually(const std::function<bool()>& condition) {
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > deadline) return false;
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
  }
  return true;
}

Words names_in(const std::string& folder) {
  Words names = Os::real().list(folder);
  std::ranges::sort(names);
  return names;
}

bool is_mounted(const std::string& mount_point) {
  struct statfs status{};
  if (statfs(mount_point.c_str(), &status) != 0) return errno == ENOTCONN;
  return status.f_type == kFuseMagic;
}

void MountTest::SetUp() {
  if (!Descriptor(open("/dev/fuse", O_RDWR | O_CLOEXEC))) GTEST_SKIP() << "cannot open /dev/fuse";
}

void MountTest::TearDown() {
  if (!is_mounted(mount_point_)) return;
  const testing::AssertionResult unmounted = succeeds({"unmount", "--now", mount_point_});
  EXPECT_TRUE(unmounted);
  if (!unmounted) Process({"fusermount3", "-uz", mount_point_}).finish();
}

Words MountTest::mount_arguments(const Words& flags) const {
  Words arguments{"mount", store_, mount_point_};
  arguments.insert(arguments.end(), flags.begin(), flags.end());
  if (const char* flag = std::getenv("CKPTFS_TEST_MOUNT_FLAG")) arguments.emplace_back(flag);
  return arguments;
}

void MountTest::mount(const Words& flags) const {
  must_succeed(mount_arguments(flags));
}

void MountTest::unmount() const {
  must_succeed({"unmount", mount_point_});
}

void MountTest::remount() const {
  unmount();
  mount();
}

std::unique_ptr<Process> MountTest::mount_in_front() const {
  Words words = mount_arguments({"-f"});
  words.insert(words.begin(), program());
  auto process = std::make_unique<Process>(words);
  if (!eventually([&] { return is_mounted(mount_point_); })) {
    fail(EIO, "cannot mount: {}", process->finish().err);
  }
  return process;
}

void MountTest::mount_and_kill() const {
  mount_in_front().reset();
}

std::string MountTest::at(std::string_view name) const {
  return join_path(mount_point_, name);
}

}  // namespace ckptfs::test
