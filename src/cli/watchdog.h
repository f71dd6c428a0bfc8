#pragma once

#include <string>
#include <thread>

#include "base/mutex.h"

namespace ckptfs::cli {

// For a scope that may wait for a store's owner, through its socket or its mount. If the owner does
// not answer for a few seconds, this names the process on standard error, once. The wait goes on,
// so that the command finishes when the owner is resumed. It has a thread: do not fork meanwhile.
class Watchdog {
 public:
  // Whether a path is that of the store, or any path that may lie in a mount of it.
  enum class Of : uint8_t { store, mount };

  Watchdog(Of kind, const std::string& path);
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;
  ~Watchdog();

 private:
  void watch(Of kind, const std::string& path);
  // False once the scope has ended.
  bool sleep(std::chrono::seconds time);

  Mutex mutex_;
  Condition ended_;
  bool has_ended_ GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace ckptfs::cli
