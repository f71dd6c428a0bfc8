#include "cli/watchdog.h"

#include <fmt/core.h>

#include "cli/console.h"
#include "daemon/probe.h"
#include "fuse/mount_table.h"

namespace ckptfs::cli {
namespace {

constexpr std::chrono::seconds kProbeInterval{1};
constexpr std::chrono::seconds kTimeToAnswer{2};

std::string advice_on_silent_owner(const std::string& store, pid_t pid) {
  if (pid == 0) {
    return fmt::format(
        "waiting for a process outside this container, which has the store {} open and does not "
        "answer. Resume it, or kill it and mount again",
        store);
  }
  return fmt::format(
      "waiting for process {0}, which has the store {1} open and does not answer. If it is "
      "stopped, `kill -CONT {0}` resumes it; otherwise `kill -KILL {0}` frees the store",
      pid, store);
}

}  // namespace

Watchdog::Watchdog(Of kind, const std::string& path)
    : thread_([this, kind, path] { watch(kind, path); }) {}

Watchdog::~Watchdog() {
  const Lock lock(mutex_);
  has_ended_ = true;
  ended_.notify_one();
}

bool Watchdog::sleep(std::chrono::seconds time) {
  const auto deadline = Condition::Clock::now() + time;
  Lock lock(mutex_);
  while (!has_ended_ && ended_.wait_until(lock, deadline)) {
  }
  return !has_ended_;
}

void Watchdog::watch(Of kind, const std::string& path) {
  while (sleep(kProbeInterval)) {
    const auto mount = kind == Of::mount ? mount_holding(path) : std::nullopt;
    if (kind == Of::mount && !mount) return;
    const std::string& store = mount ? mount->store : path;
    const daemon::Probe probe(store);
    if (!sleep(kTimeToAnswer)) return;
    if (const auto pid = probe.silent_owner()) {
      print_error(advice_on_silent_owner(store, *pid));
      return;
    }
  }
}

}  // namespace ckptfs::cli
