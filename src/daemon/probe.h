#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "daemon/channel.h"

namespace ckptfs::daemon {

// The process that holds the store's lock, if this one can see it.
std::optional<pid_t> lock_holder(const std::string& store);

// Finds out whether a store's owner answers, without ever waiting for it. An owner greets every
// connection at once, however busy it is. Not thread-safe.
class Probe {
 public:
  explicit Probe(std::string store);

  // The owner, if it has not greeted the probe yet; 0 if it is in another PID namespace. One that
  // is starting or ending has no socket, and counts only while a signal or debugger has stopped it.
  std::optional<pid_t> silent_owner() const;

 private:
  std::string store_;
  std::optional<Channel> channel_;
};

}  // namespace ckptfs::daemon
