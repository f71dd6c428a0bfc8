#pragma once

#include <deque>
#include <functional>
#include <thread>
#include <vector>

#include "base/mutex.h"

namespace ckptfs {

// The CPUs that this process may run on.
unsigned usable_cpus();

// How long the calling thread has run, in nanoseconds.
int64_t thread_cpu_time();

// Lets every other thread of normal priority go first. It cannot be undone.
void lower_thread_priority();

// Thread-safe. Destruction drops tasks that have not started and waits for the others.
class ThreadPool {
 public:
  enum class Priority { normal, low };

  ThreadPool(unsigned threads, Priority priority);
  ~ThreadPool();

  unsigned size() const { return threads_.size(); }

  // `task` must not throw.
  void post(std::function<void()> task);

  // Runs body(0) to body(count - 1), started in order, on up to size() threads, of which the
  // caller is one. The first exception stops the rest and is rethrown. Calls may nest.
  void for_each(size_t count, const std::function<void(size_t)>& body);

 private:
  void work(Priority priority);

  Mutex mutex_;
  Condition wake_;
  std::deque<std::function<void()>> tasks_ GUARDED_BY(mutex_);
  bool stopping_ GUARDED_BY(mutex_) = false;
  std::vector<std::jthread> threads_;
};

}  // namespace ckptfs
