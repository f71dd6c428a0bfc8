#pragma once

#include <chrono>
#include <unordered_map>

#include "fuse/cache_filler.h"
#include "fuse/passthrough.h"
#include "vfs/tree.h"

namespace ckptfs {

// Owns the files and folders that the kernel has open, since an unmount drops releases that are
// still queued. Thread-safe.
class KernelFiles {
 public:
  struct Entry {
    Ino ino = 0;
    bool writes = false;
    bool is_cached = true;        // its reads go through the page cache
    std::optional<pid_t> opener;  // the thread, for a file
    std::chrono::steady_clock::time_point opened_at = std::chrono::steady_clock::now();
    std::shared_ptr<Handle> handle;              // files only
    std::shared_ptr<const BackingFile> backing;  // null unless it passes through
    std::optional<CacheFiller::Progress>
        filling;                          // for readers of large files; the filler guards it
    std::vector<DirectoryEntry> listing;  // folders only; the kernel reads one with one thread
  };

  // The reference is good until remove().
  Entry& add(Entry entry);
  void remove(Entry& entry);
  void remove_all();
  // Whether the thread has just opened a file for reading, as one does before making a copy of it.
  bool seems_to_copy(pid_t thread);
  // When a file or folder was last open, which is now while one is.
  std::chrono::steady_clock::time_point last_in_use();

  // Whether a new open may keep the file's cached pages. Writers bypass that cache, and a reader
  // that races with one can leave old bytes in it. After "no", the kernel drops the pages.
  bool may_keep_pages(Ino ino);
  void distrust_pages(Ino ino);
  // The kernel has dropped the inode and its pages.
  void forget(Ino ino);

  // The kernel fills a cached read that comes back short with zeros. If it has yet to hear that an
  // open emptied the file, its reader takes those for data, so such a read gets the old bytes,
  // until the writer has written or closed. The kernel drops those pages itself.
  void note_emptying(Ino ino, std::shared_ptr<const FileView> old);
  void note_emptied(Ino ino);
  // Null unless the file is being emptied.
  std::shared_ptr<const FileView> before_emptying(Ino ino);

  // close() returns after the flush but before the release. wait_for_releases() covers that gap,
  // so that a command sees as closed what was closed before it began. A flush through a
  // duplicated descriptor has no release, so the wait is short.
  void expect_release(const Entry& entry);
  void wait_for_releases();

 private:
  using Clock = std::chrono::steady_clock;

  Mutex mutex_;
  Condition released_;
  Clock::time_point last_release_ GUARDED_BY(mutex_);
  std::unordered_map<const Entry*, std::unique_ptr<Entry>> entries_ GUARDED_BY(mutex_);
  std::unordered_map<const Entry*, Clock::time_point> release_due_ GUARDED_BY(mutex_);
  std::unordered_map<Ino, std::shared_ptr<const FileView>> emptying_ GUARDED_BY(mutex_);
  // Holds the files whose cached pages are in doubt.
  std::unordered_map<Ino, unsigned> writers_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs
