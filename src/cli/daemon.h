#pragma once

#include <optional>

#include "cli/command.h"

namespace ckptfs::cli {

// Moves the rest of a command into the background. Until detach(), the child writes to the user's
// terminal and the parent waits, so a failed start looks like any other failed command.
class Daemon {
 public:
  // Call it before any thread starts. Returns nothing in the child. In the parent it returns the
  // exit status, once the child has detached or ended.
  std::optional<Exit> fork();
  // Does nothing without fork().
  void detach();

 private:
  Descriptor to_parent_;
};

// Holds back SIGINT, SIGTERM and SIGHUP for wait(). Make it before any thread starts.
class StopRequest {
 public:
  StopRequest();

  // Thread-safe.
  void make() const;
  // Returns after make() or one of the signals.
  void wait() const;

 private:
  Descriptor signalled_;
  Descriptor made_;
};

}  // namespace ckptfs::cli
