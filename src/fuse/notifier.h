#pragma once

#include <deque>
#include <thread>

#include "fuse/kernel_files.h"

struct fuse_session;

namespace ckptfs {

// Tells the kernel of the tree's changes that did not pass through it. A notice may have to wait
// for requests to be answered, so a thread of its own sends them. Thread-safe. Destroy it while
// requests are still being served.
class Notifier {
 public:
  Notifier(Tree& tree, fuse_session* session, KernelFiles& files);
  ~Notifier();

  // Marks the calling thread as one that serves the kernel, which knows of its changes.
  static void ignore_this_thread();
  // Returns once the kernel has heard of all changes so far.
  void wait();

 private:
  void send_all();
  void send(const Change& change);

  fuse_session* const session_;
  KernelFiles& files_;
  Mutex mutex_;
  Condition changed_;
  std::deque<Change> unsent_ GUARDED_BY(mutex_);
  uint64_t sent_ GUARDED_BY(mutex_) = 0;
  bool is_stopping_ GUARDED_BY(mutex_) = false;
  std::thread thread_;
  ChangeFeed::Subscription subscription_;
};

}  // namespace ckptfs
