#pragma once

#include <sys/types.h>

#include <csignal>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "base/os.h"

namespace ckptfs::cli {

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

}  // namespace ckptfs::cli
