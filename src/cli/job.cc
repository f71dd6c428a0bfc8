#include "cli/job.h"

#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <system_error>
#include <thread>

#include "base/error.h"
#include "base/text.h"
#include "cli/daemon.h"

namespace ckptfs::cli {
namespace {

// A process that is stuck in a driver outlasts SIGKILL.
constexpr std::chrono::seconds kKillPatience{5};

// Not every kernel has /proc/self/task/*/children.
std::set<pid_t> own_children() {
  std::set<pid_t> children;
  const std::string self = std::to_string(getpid());
  for (const std::string& name : Os::real().list("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(name.c_str(), nullptr, 10));
    if (pid <= 0) continue;
    std::ifstream stat(fmt::format("/proc/{}/stat", pid));
    std::string line;  // PID (NAME) STATE PARENT ...
    std::getline(stat, line, '\0');
    const auto fields = split(std::string_view(line).substr(line.rfind(')') + 1), ' ');
    if (fields.size() > 1 && fields[1] == self) children.insert(pid);
  }
  return children;
}

// A terminal signals its whole foreground group, except that a hangup goes to the session's leader.
bool job_got_it_too(const siginfo_t& signal, pid_t job) {
  if (signal.si_code != SI_KERNEL || getpgid(job) != getpgrp()) return false;
  if (signal.si_signo == SIGHUP) return getsid(0) != getpid();
  return signal.si_signo == SIGINT || signal.si_signo == SIGQUIT;
}

}  // namespace

Job::Job(std::vector<std::string> words) : awaited_(job_signals()) {
  std::signal(SIGCHLD, SIG_DFL);
  sigaddset(&awaited_, SIGCHLD);
  sigset_t blocked = awaited_;
  sigaddset(&blocked, SIGPIPE);
  sigset_t original;
  sigprocmask(SIG_BLOCK, &blocked, &original);
  strangers_ = own_children();
  prctl(PR_SET_CHILD_SUBREAPER, 1);

  std::vector<char*> argv;
  argv.reserve(words.size() + 1);
  for (std::string& word : words) argv.push_back(word.data());
  argv.push_back(nullptr);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &original);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
  const int code = posix_spawnp(&pid_, argv[0], nullptr, &attributes, argv.data(), environ);
  posix_spawnattr_destroy(&attributes);
  if (code != 0) fail(code, "cannot run {}: {}", words[0], std::generic_category().message(code));
}

void Job::reap() {
  int status = 0;
  for (pid_t ended = 0; (ended = waitpid(-1, &status, WNOHANG)) > 0;) {
    if (ended == pid_ && !status_) status_ = status;
    strangers_.erase(ended);
  }
}

int Job::wait() {
  while (true) {
    reap();
    if (status_) return *status_;
    siginfo_t signal{};
    const int number = sigwaitinfo(&awaited_, &signal);
    if (number > 0 && number != SIGCHLD && !job_got_it_too(signal, pid_)) kill(pid_, number);
  }
}

// Only children are signalled, since their numbers cannot be reused before they are reaped. Theirs
// are adopted in turn.
size_t Job::end_leftovers(Time grace) {
  const auto start = std::chrono::steady_clock::now();
  std::set<pid_t> told;
  while (true) {
    reap();
    std::set<pid_t> left = own_children();
    std::erase_if(left, [&](pid_t pid) { return strangers_.contains(pid); });
    const auto overdue = std::chrono::steady_clock::now() - start - std::chrono::nanoseconds(grace);
    if (left.empty() || overdue > kKillPatience) return told.size();
    for (const pid_t pid : left) {
      if (told.insert(pid).second) kill(pid, SIGTERM);
      if (overdue.count() >= 0) kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace ckptfs::cli
