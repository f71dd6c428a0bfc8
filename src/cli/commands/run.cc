#include <sys/wait.h>

#include "base/error.h"
#include "cli/client.h"
#include "cli/command_line.h"
#include "cli/console.h"
#include "cli/job.h"
#include "cli/mounting.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "fuse/mount_table.h"
#include "fuse/unmount.h"

namespace ckptfs::cli {

namespace {

// As a shell gives them.
constexpr int kJobCannotStart = 126;
constexpr int kJobNotFound = 127;
constexpr int kJobSignalled = 128;

// After Ctrl-C a note throws, which must not skip the unmount.
void try_to_note(Output& output, std::string_view text) {
  try {
    output.note(text);
  } catch (const Error& error) {
    if (error.code() != ECANCELED) throw;
  }
}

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

void finish_jobs_work(const Arguments& arguments, const Daemon& daemon, Output& output) {
  const std::string& store = arguments.value("STORE");
  if (!daemon.has_ended()) {
    if (arguments.has("--read-only")) return;
    run_on_store(store, command_named("sync"), {.values = {{kUploadsIfAny, {}}}}, output);
    return;
  }
  const auto mount = mount_holding(arguments.value("DIR"));
  if (!mount || mount->store != store || !is_stale(*mount)) return;  // it was unmounted on purpose
  unmount(mount->mount_point, WhenBusy::detach);
  fail(ENOTCONN, "the mount died during the job; see {}/log", store);
}

Exit run_with_mount(const Arguments& arguments, Output& output) {
  Daemon daemon(Daemon::Life::held_by_parent);
  const Exit mounted = mount_store(arguments, daemon, output);
  if (daemon.is_child() || mounted != Exit::done) return mounted;

  JobEnd end;
  try {
    end = see_job_through(arguments, output);
    heed_interrupts_again();
    finish_jobs_work(arguments, daemon, output);
  } catch (const std::exception& error) {
    try_to_note(output, fmt::format("{}. The next mount of this store finishes packing and pushing",
                                    error.what()));
    if (end.status == 0) end.status = static_cast<int>(Exit::failed);
  }
  daemon.stop();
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
