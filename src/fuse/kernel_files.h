#pragma once

#include <chrono>
#include <condition_variable>
#include <mutex>
#include <unordered_map>

#include "vfs/tree.h"

namespace ckptfs {

// Owns the files and folders that the kernel has open, since an unmount drops releases that are
// still queued. Thread-safe.
class KernelFiles {
 public:
  struct Entry {
    Ino ino = 0;
    bool writes = false;
    std::unique_ptr<Handle> handle;       // files only
    std::vector<DirectoryEntry> listing;  // folders only; the kernel reads one with one thread
  };

  // The reference is good until remove().
  Entry& add(Entry entry);
  void remove(Entry& entry);

  // Whether a new open may keep the file's cached pages. Writers bypass that cache, and a reader
  // that races with one can leave old bytes in it. After "no", the kernel drops the pages.
  bool may_keep_pages(Ino ino);
  void distrust_pages(Ino ino);
  // The kernel has dropped the inode and its pages.
  void forget(Ino ino);

  // close() returns after the flush but before the release. wait_for_releases() covers that gap,
  // so that a command sees as closed what was closed before it began. A flush through a
  // duplicated descriptor has no release, so the wait is short.
  void expect_release(const Entry& entry);
  void wait_for_releases();

 private:
  using Clock = std::chrono::steady_clock;

  std::mutex mutex_;
  std::condition_variable released_;
  std::unordered_map<const Entry*, std::unique_ptr<Entry>> entries_;
  std::unordered_map<const Entry*, Clock::time_point> release_due_;
  // Holds the files whose cached pages are in doubt.
  std::unordered_map<Ino, unsigned> writers_;
};

}  // namespace ckptfs
