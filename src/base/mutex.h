#pragma once

// Locks that Clang's -Wthread-safety can check. The standard ones carry no annotations, so the
// rest of the project uses only these.

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <shared_mutex>
#include <utility>

#ifdef __clang__
#define LOCK_ANNOTATION(annotation) __attribute__((annotation))
#else
#define LOCK_ANNOTATION(annotation)
#endif

// For a member that may be touched only while `mutex` is held.
#define GUARDED_BY(mutex) LOCK_ANNOTATION(guarded_by(mutex))
// For a function or lambda whose caller holds the mutexes.
#define REQUIRES(...) LOCK_ANNOTATION(requires_capability(__VA_ARGS__))
#define REQUIRES_SHARED(...) LOCK_ANNOTATION(requires_shared_capability(__VA_ARGS__))

namespace ckptfs {

class LOCK_ANNOTATION(capability("mutex")) Mutex {
 public:
  // For a callback that runs while its caller holds the mutex, which the compiler cannot see.
  void assume_held() const LOCK_ANNOTATION(assert_capability()) {}

 private:
  friend class Lock;
  std::mutex native_;
};

// Holds a mutex for a scope. It may let go in between, and may wait for a Condition.
class LOCK_ANNOTATION(scoped_lockable) Lock {
 public:
  explicit Lock(Mutex& mutex) LOCK_ANNOTATION(acquire_capability(mutex)) : held_(mutex.native_) {}
  ~Lock() LOCK_ANNOTATION(release_capability()) {}  // NOLINT(modernize-use-equals-default)

  void unlock() LOCK_ANNOTATION(release_capability()) { held_.unlock(); }
  void lock() LOCK_ANNOTATION(acquire_capability()) { held_.lock(); }

 private:
  friend class Condition;
  std::unique_lock<std::mutex> held_;
};

// A wait may end for no reason, so each belongs in a loop that tests what it waits for.
class Condition {
 public:
  using Clock = std::chrono::steady_clock;

  void wait(Lock& lock) { native_.wait(lock.held_); }
  // False once `deadline` has passed.
  bool wait_until(Lock& lock, Clock::time_point deadline) {
    return native_.wait_until(lock.held_, deadline) == std::cv_status::no_timeout;
  }
  void notify_one() { native_.notify_one(); }
  void notify_all() { native_.notify_all(); }

 private:
  std::condition_variable native_;
};

// For many readers or one writer.
class LOCK_ANNOTATION(capability("mutex")) SharedMutex {
  friend class ReadLock;
  friend class WriteLock;
  std::shared_mutex native_;
};

class LOCK_ANNOTATION(scoped_lockable) ReadLock {
 public:
  explicit ReadLock(SharedMutex& mutex) LOCK_ANNOTATION(acquire_shared_capability(mutex))
      : held_(mutex.native_) {}
  ~ReadLock() LOCK_ANNOTATION(release_capability()) {}  // NOLINT(modernize-use-equals-default)

 private:
  std::shared_lock<std::shared_mutex> held_;
};

class LOCK_ANNOTATION(scoped_lockable) WriteLock {
 public:
  explicit WriteLock(SharedMutex& mutex) LOCK_ANNOTATION(acquire_capability(mutex))
      : held_(mutex.native_) {}
  ~WriteLock() LOCK_ANNOTATION(release_capability()) {}  // NOLINT(modernize-use-equals-default)

 private:
  std::lock_guard<std::shared_mutex> held_;
};

// A value that can be reached only with its mutex held: `counts.lock()->push_back(1)`. It serves
// local variables too, which GUARDED_BY cannot. Thread-safe.
template <typename T>
class Guarded {
 public:
  // Holds the mutex for as long as it lives.
  class Access {
   public:
    explicit Access(Guarded& guarded) : held_(guarded.mutex_), value_(guarded.value_) {}
    T& operator*() const { return value_; }
    T* operator->() const { return &value_; }

   private:
    std::lock_guard<std::mutex> held_;
    T& value_;
  };

  Guarded() = default;
  explicit Guarded(T value) : value_(std::move(value)) {}

  Access lock() { return Access(*this); }

 private:
  std::mutex mutex_;
  T value_{};
};

}  // namespace ckptfs
