#include "cli/daemon.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "base/error.h"
#include "remote/s3/profile.h"

namespace ckptfs::cli {
namespace {

Exit wait_for_start(pid_t child, const Descriptor& from_child) {
  char started = 0;
  if (read(from_child.get(), &started, 1) == 1) return Exit::done;
  int status = 0;
  waitpid(child, &status, 0);
  if (WIFSIGNALED(status)) fail(ECHILD, "the mount died of signal {}", WTERMSIG(status));
  return Exit::failed;
}

// A standard stream that the caller left closed would be taken by a file of the store.
void fill_standard_streams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) fail_errno("open", "/dev/null");
  }
}

}  // namespace

std::optional<Exit> Daemon::fork() {
  // An inherited pipe or lock would be held for as long as the mount lasts.
  closefrom(STDERR_FILENO + 1);
  fill_standard_streams();
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_errno("start", "the mount");
  const Descriptor from_child(ends[0]);
  Descriptor to_parent(ends[1]);
  const pid_t child = ::fork();
  if (child < 0) fail_errno("start", "the mount");
  if (child > 0) {
    to_parent = Descriptor();
    return wait_for_start(child, from_child);
  }
  to_parent_ = std::move(to_parent);
  setsid();
  remote::s3::anchor_environment();
  if (chdir("/") != 0) fail_errno("enter", "/");
  return std::nullopt;
}

void Daemon::detach() {
  if (!to_parent_) return;
  const Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) dup2(nowhere.get(), fd);
  if (write(to_parent_.get(), "", 1) != 1) fail(ECANCELED, "the mount command was interrupted");
  to_parent_ = Descriptor();
}

StopRequest::StopRequest() : made_(eventfd(0, EFD_CLOEXEC)) {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  // Under nohup it is ignored already, and a blocked signal would be delivered all the same.
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) sigaddset(&signals, SIGHUP);
  std::signal(SIGPIPE, SIG_IGN);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  signalled_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC));
  if (!signalled_ || !made_) fail_errno("wait for", "signals");
}

void StopRequest::make() const {
  eventfd_write(made_.get(), 1);
}

void StopRequest::wait() const {
  std::array<pollfd, 2> causes{{{signalled_.get(), POLLIN}, {made_.get(), POLLIN}}};
  while (poll(causes.data(), causes.size(), -1) < 0 && errno == EINTR) {
  }
}

}  // namespace ckptfs::cli
