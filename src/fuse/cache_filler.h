#pragma once

#include <deque>
#include <thread>

#include "vfs/tree.h"

namespace ckptfs {

// Fills the page cache ahead of sequential readers, further than the kernel's own read-ahead, which
// only root can raise. Thread-safe.
//
// It opens the file through the mount and asks the kernel to read it. Pushing pages instead
// (notify_store) waits, unkillably, for any page that a read holds, and then the death of this
// process would hang it and its readers for good. For the same reason its thread has a table of
// descriptors to itself, which does not keep the connection open. That thread may touch no store.
class CacheFiller {
 public:
  // How far one handle has been read and filled.
  struct Progress {
    Range run;
    uint64_t filled_to = 0;
    bool is_unsuited = false;
  };

  ~CacheFiller() { stop(); }

  // `step` is the most that the kernel reads ahead for one call.
  void start(std::string mount_point, uint64_t step);
  // Call it while requests are still being served.
  void stop();

  // Whether a file is large enough ever to be filled.
  static bool may_fill(uint64_t file_size);
  void note_read(Tree& tree, Ino ino, const std::shared_ptr<Handle>& reader, Progress& progress,
                 Range read);
  // The reader's handle, if this open is the filler's own. Sharing it keeps their reads one run.
  std::shared_ptr<Handle> reader_behind(pid_t opener, Ino ino);
  // Ends the work for a reader, and waits briefly until that keeps the mount busy no more.
  void cancel(const Handle* reader);
  // The same for all readers.
  void cancel_all() { cancel(nullptr); }

 private:
  struct Job {
    const Handle* key = nullptr;
    std::weak_ptr<Handle> reader;
    Ino ino = 0;
    std::string path;
    Range range;
  };

  Range range_to_fill(Progress& progress, Range read);
  void work();
  void fill(const std::string& path, Range range) const;

  // Fixed by start().
  std::string mount_point_;
  uint64_t step_ = 0;

  Mutex mutex_;
  Condition changed_;
  std::deque<Job> jobs_ GUARDED_BY(mutex_);
  std::optional<Job> running_ GUARDED_BY(mutex_);
  bool is_stopping_ GUARDED_BY(mutex_) = false;
  std::atomic<bool> is_cancelled_ = false;  // the running job
  std::atomic<pid_t> thread_id_ = 0;        // 0 unless the thread is at work
  std::thread thread_;
};

}  // namespace ckptfs
