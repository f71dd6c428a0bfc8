#pragma once

#include <csignal>
#include <optional>

#include "cli/command.h"

namespace ckptfs::cli {

// Holds back SIGINT, SIGTERM and SIGHUP for wait(). Make it before any thread starts.
class StopRequest {
 public:
  StopRequest();

  // Thread-safe.
  void make() const;
  // Returns after make() or one of the signals.
  void wait() const;
  // Forgets signals until `holder` has something to read. Returns false if make() comes first.
  bool ignore_signals_until_readable(const Descriptor& holder) const;

 private:
  Descriptor signalled_;
  Descriptor made_;
};

// Moves the rest of a command into the background. Until detach(), the child writes to the user's
// terminal and the parent waits, so a failed start looks like any other failed command.
// Not thread-safe.
class Daemon {
 public:
  enum class Life : uint8_t {
    own,
    // While its parent lives, no signal but SIGKILL ends the child. Slurm signals every process of
    // a job, and the last checkpoint is saved after that.
    held_by_parent,
  };
  explicit Daemon(Life life) : life_(life) {}

  // Call it before any thread starts. Returns nothing in the child. In the parent it returns the
  // exit status, once the child has detached or ended.
  std::optional<Exit> fork();
  bool is_child() const { return is_child_; }

  // For the child. detach() does nothing without fork().
  void detach();
  void wait_for(const StopRequest& stop) const;

  // For the parent of a held child. stop() returns once the child has let go of everything.
  bool has_ended() const;
  void stop() const;

 private:
  const Life life_;
  bool is_child_ = false;
  Descriptor link_;  // to the other process
};

// Those that a user or a scheduler sends to a job.
sigset_t job_signals();

}  // namespace ckptfs::cli
