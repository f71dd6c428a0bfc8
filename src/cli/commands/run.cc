#include <spawn.h>
#include <sys/prctl.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <fstream>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "base/error.h"
#include "base/os.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/console.h"
#include "cli/dispatch.h"
#include "cli/mounting.h"
#include "cli/quantities.h"
#include "cli/watchdog.h"
#include "daemon/background.h"
#include "fuse/mount_table.h"
#include "fuse/unmount.h"

namespace ckptfs::cli {

namespace {

// A child process that gets the signals sent to this one, which are blocked here from then on. It
// reaps every child and adopts orphans, so use it once, in a process with one thread.
class Job {
 public:
  // Throws the errno that kept the command from starting.
  explicit Job(std::vector<std::string> words);

  // Returns its status as waitpid() gives it.
  int wait();
  // Sends SIGTERM to the processes that it left behind, and SIGKILL after `grace`. Returns how many
  // there were, once they are gone or have outlasted that too.
  size_t end_leftovers(Time grace);

 private:
  void reap();

  sigset_t awaited_{};
  std::set<pid_t> strangers_;  // children from before the job
  pid_t pid_ = 0;
  std::optional<int> status_;
};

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

Job::Job(std::vector<std::string> words) : awaited_(daemon::job_signals()) {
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

// As a shell gives them.
constexpr int kJobCannotStart = 126;
constexpr int kJobNotFound = 127;
constexpr int kJobSignalled = 128;

struct JobEnd {
  int status = 0;
  bool interrupted = false;
};

JobEnd see_job_through(const Arguments& arguments, Output& output) {
  std::optional<Job> job;
  try {
    job.emplace(arguments.all(kJobWords.name));
  } catch (const Error& error) {
    output.note(error.what());
    return {error.code() == ENOENT ? kJobNotFound : kJobCannotStart};
  }
  const int status = job->wait();
  const size_t left = job->end_leftovers(parse_duration(arguments.find("--grace").value_or("30s")));
  if (left > 0)
    output.note(fmt::format("ended {} that the job left behind", counted(left, "program")));
  if (!WIFSIGNALED(status)) return {WEXITSTATUS(status)};
  return {kJobSignalled + WTERMSIG(status), WTERMSIG(status) == SIGINT};
}

// From here on Ctrl-C gives up waiting. A scheduler's signals stay blocked: the time that they
// leave is best spent on uploads.
void heed_interrupts_again() {
  const auto before = std::signal(SIGINT, SIG_IGN);  // drops one that was meant for the job
  std::signal(SIGINT, before);
  cancel_on_signals();
  sigset_t interrupt;
  sigemptyset(&interrupt);
  sigaddset(&interrupt, SIGINT);
  sigprocmask(SIG_UNBLOCK, &interrupt, nullptr);
}

void finish_jobs_work(const Arguments& arguments, const daemon::Background& background,
                      Output& output) {
  const std::string& store = arguments.value("STORE");
  if (!background.has_ended()) {
    if (!arguments.has("--read-only")) pack_and_push(store, output);
    return;
  }
  const Watchdog watchdog(Watchdog::Of::store, store);
  const auto mount = mount_holding(arguments.value("DIR"));
  if (!mount || mount->store != store || !is_stale(*mount)) return;  // it was unmounted on purpose
  unmount(mount->mount_point, WhenBusy::detach);
  fail(ENOTCONN, "the mount died during the job; see {}/log", store);
}

Exit run_with_mount(const Arguments& arguments, Output& output) {
  daemon::Background background(daemon::Background::Life::held_by_parent);
  const Exit mounted = mount_store(arguments, background, output);
  if (background.is_child() || mounted != Exit::done) return mounted;

  JobEnd end;
  try {
    end = see_job_through(arguments, output);
    heed_interrupts_again();
    finish_jobs_work(arguments, background, output);
  } catch (const std::exception& error) {
    // After Ctrl-C a note would throw, and skip the unmount.
    print_error(
        fmt::format("{}. The next mount of this store finishes packing and pushing", error.what()));
    if (end.status == 0) end.status = static_cast<int>(Exit::failed);
  }
  const Watchdog watchdog(Watchdog::Of::store, arguments.value("STORE"));
  background.stop();
  // A calling script stops only if its child dies of the signal.
  if (end.interrupted) std::raise(SIGINT);
  return static_cast<Exit>(end.status);
}

}  // namespace

Command run_command() {
  std::vector<Parameter> parameters = mount_parameters();
  std::erase_if(parameters, [](const Parameter& one) { return one.name == "--foreground"; });
  parameters.push_back({"--grace", Kind::duration,
                        "Time for programs that the job leaves behind to end (default 30s)",
                        "TIME"});
  parameters.push_back(kJobWords);
  return {.name = "run",
          .summary = "Mount, run a job, and unmount when it ends",
          .details =
              "The job gets the signals sent to ckptfs, and the mount outlasts them. Afterwards,\n"
              "programs that it left behind get SIGTERM, and packing and pushing are finished.\n"
              "The exit status is the job's, or 1 if the job succeeded and that work failed.",
          .examples = {"ckptfs run store ckpt -- python train.py --out ckpt",
                       "ckptfs run store ckpt --remote s3://bucket/project --push -- ./train.sh"},
          .parameters = std::move(parameters),
          .run_here = run_with_mount};
}

}  // namespace ckptfs::cli
