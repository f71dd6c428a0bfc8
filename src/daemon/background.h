#pragma once

#include <chrono>
#include <csignal>
#include <cstdint>
#include <functional>

#include "base/os.h"

namespace ckptfs::daemon {

// Holds back SIGINT, SIGTERM and SIGHUP for wait(). Make it before any thread starts.
class StopRequest {
 public:
  StopRequest();

  // Thread-safe.
  void make() const;
  // Returns true after make() or one of the signals, which it takes, and false after `patience`.
  bool wait(std::chrono::milliseconds patience = std::chrono::milliseconds(-1)) const;
  // Forgets signals until `holder` has something to read. Returns false if make() comes first.
  bool ignore_signals_until_readable(const Descriptor& holder) const;

 private:
  Descriptor signalled_;
  Descriptor made_;
};

// Moves the rest of a command into the background. Until detach(), the child writes to the user's
// terminal and the parent waits, so a failed start looks like any other failed command.
// Not thread-safe.
class Background {
 public:
  enum class Life : uint8_t {
    own,
    // While its parent lives, no signal but SIGKILL ends the child. Slurm signals every process of
    // a job, and the last checkpoint is saved after that.
    held_by_parent,
  };
  explicit Background(Life life) : life_(life) {}

  // Call it before any thread starts. It returns in both processes.
  void fork();
  bool is_child() const { return child_ == 0; }

  // For the parent. True once the child has detached, and false if it failed and has said why.
  bool wait_for_start() const;

  // For the child. detach() does nothing without fork().
  void detach();
  // Returns whether the parent gave the order, which it does once its job has ended.
  bool wait_for(const StopRequest& stop) const;

  // For the parent of a held child. stop() returns once the child has let go of everything.
  bool has_ended() const;
  void stop() const;

 private:
  const Life life_;
  pid_t child_ = -1;  // as fork() returned it
  Descriptor link_;   // to the other process
};

// Does `work` in a child that dies with this process, which so keeps its one thread and may still
// fork. What `work` throws is thrown in the child, whose caller is to report it and exit. Returns
// whether it succeeded.
bool run_in_child(const std::function<void()>& work);

// Those that a user or a scheduler sends to a job.
sigset_t job_signals();

}  // namespace ckptfs::daemon
