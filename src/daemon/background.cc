#include "daemon/background.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>

#include "base/error.h"
#include "remote/s3/profile.h"

namespace ckptfs::daemon {
namespace {

// A standard stream that the caller left closed would be taken by a file of the store.
void fill_standard_streams() {
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) {
    if (fcntl(fd, F_GETFD) < 0 && open("/dev/null", O_RDWR) < 0) fail_errno("open", "/dev/null");
  }
}

// An inherited pipe or lock would be held for as long as the mount lasts.
void close_inherited_but(const Descriptor& kept) {
  for (const std::string& name : Os::real().list("/proc/self/fd")) {
    if (const int fd = std::stoi(name); fd > STDERR_FILENO && fd != kept.get()) close(fd);
  }
}

}  // namespace

sigset_t job_signals() {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number :
       {SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGALRM, SIGURG, SIGXCPU}) {
    sigaddset(&signals, number);
  }
  return signals;
}

bool run_in_child(const std::function<void()>& work) {
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) fail_errno("start", "a process");
  if (child == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() == parent) work();
    _exit(0);
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (WIFSIGNALED(status)) fail(ECHILD, "the work died of signal {}", WTERMSIG(status));
  return WEXITSTATUS(status) == 0;
}

void Background::fork() {
  fill_standard_streams();
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    fail_errno("start", "the mount");
  }
  Descriptor parents_end(ends[0]);
  Descriptor childs_end(ends[1]);
  child_ = ::fork();
  if (child_ < 0) fail_errno("start", "the mount");
  link_ = std::move(is_child() ? childs_end : parents_end);
  if (!is_child()) return;
  parents_end = Descriptor();
  close_inherited_but(link_);
  if (life_ == Life::held_by_parent) {
    const sigset_t signals = job_signals();
    pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  }
  setsid();
  remote::s3::anchor_environment();
  if (chdir("/") != 0) fail_errno("enter", "/");
}

bool Background::wait_for_start() const {
  char started = 0;
  if (read(link_.get(), &started, 1) == 1) return true;
  int status = 0;
  waitpid(child_, &status, 0);
  if (WIFSIGNALED(status)) fail(ECHILD, "the mount died of signal {}", WTERMSIG(status));
  return false;
}

void Background::detach() {
  if (!is_child()) return;
  const Descriptor nowhere(open("/dev/null", O_RDWR | O_CLOEXEC));
  for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; ++fd) dup2(nowhere.get(), fd);
  if (write(link_.get(), "", 1) != 1) fail(ECANCELED, "the mount command was interrupted");
}

bool Background::wait_for(const StopRequest& stop) const {
  if (life_ == Life::held_by_parent) {
    char order = 0;
    if (!stop.ignore_signals_until_readable(link_)) return false;
    if (read(link_.get(), &order, 1) == 1) return true;
    // The parent was killed. Its job may live on, and must not find an empty folder.
  }
  stop.wait();
  return false;
}

bool Background::has_ended() const {
  pollfd end{link_.get(), POLLIN};
  return poll(&end, 1, 0) == 1;
}

void Background::stop() const {
  send(link_.get(), "", 1, MSG_NOSIGNAL);
  char nothing = 0;
  while (read(link_.get(), &nothing, 1) < 0 && errno == EINTR) {
  }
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
  signalled_ = Descriptor(signalfd(-1, &signals, SFD_CLOEXEC | SFD_NONBLOCK));
  if (!signalled_ || !made_) fail_errno("wait for", "signals");
}

void StopRequest::make() const {
  eventfd_write(made_.get(), 1);
}

bool StopRequest::wait(std::chrono::milliseconds patience) const {
  std::array<pollfd, 2> causes{{{signalled_.get(), POLLIN}, {made_.get(), POLLIN}}};
  while (poll(causes.data(), causes.size(), static_cast<int>(patience.count())) < 0 &&
         errno == EINTR) {
  }
  signalfd_siginfo taken{};
  return read(signalled_.get(), &taken, sizeof(taken)) > 0 || causes[1].revents != 0;
}

bool StopRequest::ignore_signals_until_readable(const Descriptor& holder) const {
  std::array<pollfd, 2> causes{{{holder.get(), POLLIN}, {made_.get(), POLLIN}}};
  while (poll(causes.data(), causes.size(), -1) < 0 && errno == EINTR) {
  }
  signalfd_siginfo forgotten{};
  while (read(signalled_.get(), &forgotten, sizeof(forgotten)) > 0) {
  }
  return causes[1].revents == 0;
}

}  // namespace ckptfs::daemon
