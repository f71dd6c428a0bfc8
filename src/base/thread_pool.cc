#include "base/thread_pool.h"

#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <memory>
#include <utility>

namespace ckptfs {
namespace {

// A third of a normal thread's share. Any less starves the commands that wait for this work.
constexpr int kBackgroundNiceness = 5;

// One for_each call. Helpers that start late find no index left and never touch `body`.
struct Loop {
  size_t count = 0;
  const std::function<void(size_t)>* body = nullptr;
  std::atomic<size_t> next = 0;
  Mutex mutex;
  Condition idle;
  size_t running GUARDED_BY(mutex) = 0;
  std::exception_ptr failure GUARDED_BY(mutex);

  void run() {
    Lock lock(mutex);
    ++running;
    lock.unlock();
    try {
      for (size_t index = next++; index < count; index = next++) (*body)(index);
    } catch (...) {
      next = count;
      const Lock guard(mutex);
      if (!failure) failure = std::current_exception();
    }
    lock.lock();
    if (--running == 0) idle.notify_all();
  }
};

}  // namespace

unsigned usable_cpus() {
  cpu_set_t cpus;
  if (sched_getaffinity(0, sizeof cpus, &cpus) == 0) return CPU_COUNT(&cpus);
  return std::max(1U, std::thread::hardware_concurrency());
}

int64_t thread_cpu_time() {
  timespec used{};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
  return used.tv_sec * 1'000'000'000 + used.tv_nsec;
}

void lower_thread_priority() {
  setpriority(PRIO_PROCESS, 0, kBackgroundNiceness);  // On Linux, that is this thread.
}

ThreadPool::ThreadPool(unsigned threads, Priority priority) {
  for (unsigned i = 0; i < threads; ++i)
    threads_.emplace_back([this, priority] { work(priority); });
}

ThreadPool::~ThreadPool() {
  const Lock lock(mutex_);
  stopping_ = true;
  wake_.notify_all();
}

void ThreadPool::post(std::function<void()> task) {
  {
    const Lock lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  wake_.notify_one();
}

void ThreadPool::for_each(size_t count, const std::function<void(size_t)>& body) {
  const auto loop = std::make_shared<Loop>();
  loop->count = count;
  loop->body = &body;
  for (size_t i = 1; i < std::min<size_t>(count, size()); ++i) post([loop] { loop->run(); });
  loop->run();
  Lock lock(loop->mutex);
  while (loop->running > 0) loop->idle.wait(lock);
  if (loop->failure) std::rethrow_exception(std::exchange(loop->failure, nullptr));
}

void ThreadPool::work(Priority priority) {
  if (priority == Priority::low) lower_thread_priority();
  while (true) {
    Lock lock(mutex_);
    while (!stopping_ && tasks_.empty()) wake_.wait(lock);
    if (stopping_) return;
    const std::function<void()> task = std::move(tasks_.front());
    tasks_.pop_front();
    lock.unlock();
    task();
  }
}

}  // namespace ckptfs
