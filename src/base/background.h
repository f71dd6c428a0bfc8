#pragma once

// What all background work needs: a thread that repeats a step, and a place for its failures.

#include <functional>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "base/mutex.h"
#include "base/os.h"

namespace ckptfs {

// The failures of background work, each for as long as its cause lasts. Thread-safe.
class ErrorList {
 public:
  // Runs `work` and says whether it ended well. A failure, other than cancellation, stays listed as
  // "ACTIVITY: reason" until the same activity succeeds.
  bool attempt(const std::string& activity, const std::function<void()>& work);
  // Replaces the activity's messages, and logs those that are new.
  void set(const std::string& activity, std::vector<std::string> messages);
  std::vector<std::string> all();

 private:
  Guarded<std::map<std::string, std::vector<std::string>>> by_activity_;
};

// A thread that calls one function over and over. start() and stop() are for its owner; the other
// calls are thread-safe.
class RepeatingTask {
 public:
  ~RepeatingTask() { stop(); }

  // `step` must not throw, and returns how long to pause before the next call.
  void start(Time first_pause, std::function<Time()> step);
  // Ends the present pause, or else the next one.
  void wake();
  // For the step: waits, unless the task is stopped. Returns false if it is.
  bool rest(Time duration) { return pause(duration, false); }
  bool is_stopping();
  void request_stop();
  // Also waits for the step to return.
  void stop();

 private:
  bool pause(Time duration, bool ends_when_woken);

  Mutex mutex_;
  Condition changed_;
  bool woken_ GUARDED_BY(mutex_) = false;
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
};

}  // namespace ckptfs
