#include "fuse/unmount.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mount.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "base/os.h"

namespace ckptfs {
namespace {

[[noreturn]] void fail_busy(const std::string& mount_point) {
  fail(EBUSY,
       "{0} is in use. Stop the programs that have files open there, leave it in every shell, and "
       "try again; `fuser -vm {0}` lists them",
       mount_point);
}

std::string read_to_end(int fd) {
  std::string text;
  std::array<char, 256> part{};
  for (ssize_t count = 0; (count = read(fd, part.data(), part.size())) > 0;) {
    text.append(part.data(), count);
  }
  return text;
}

void unmount_through_helper(const std::string& mount_point, WhenBusy when_busy) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("unmount", mount_point);
  const Descriptor from_helper(ends[0]);
  Descriptor to_us(ends[1]);

  std::array<std::string, 3> words{"fusermount3", when_busy == WhenBusy::detach ? "-uz" : "-u",
                                   mount_point};
  const std::array<char*, 4> argv{words[0].data(), words[1].data(), words[2].data(), nullptr};
  // An empty environment keeps its messages in English.
  const std::array<char*, 1> no_environment{};
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, to_us.get(), STDERR_FILENO);
  pid_t helper = 0;
  const int code =
      posix_spawnp(&helper, argv[0], &actions, nullptr, argv.data(), no_environment.data());
  posix_spawn_file_actions_destroy(&actions);
  if (code != 0) fail(code, "cannot run fusermount3; install the package fuse3");

  to_us = Descriptor();
  const std::string complaint = read_to_end(from_helper.get());
  int status = 0;
  waitpid(helper, &status, 0);
  if (status == 0) return;
  if (complaint.ends_with("busy\n")) fail_busy(mount_point);
  fail(EPERM, "cannot unmount {}, which only root or the user who mounted it may do ({})",
       mount_point, complaint.substr(0, complaint.find('\n')));
}

}  // namespace

void unmount(const std::string& mount_point, WhenBusy when_busy) {
  const int flags = UMOUNT_NOFOLLOW | (when_busy == WhenBusy::detach ? MNT_DETACH : 0);
  if (umount2(mount_point.c_str(), flags) == 0) return;
  if (errno == EBUSY) fail_busy(mount_point);
  if (errno != EPERM) fail_errno("unmount", mount_point);
  unmount_through_helper(mount_point, when_busy);
}

}  // namespace ckptfs
