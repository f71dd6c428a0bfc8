#pragma once

#include "store/open_file.h"
#include "store/upkeep/free_space.h"

namespace ckptfs {

// Watches the files that the kernel writes by itself. Those writers cannot be held back or refused,
// so a loan begins only on a roomy disk, room is made ahead of them, and once the disk is nearly
// full its reserve is held in a file. Thread-safe. It borrows all that it is given.
class Loans {
 public:
  // `note_written` is told of each lot of bytes after the fact.
  Loans(Core& core, FreeSpace& free_space, ErrorList& errors,
        std::function<void(uint64_t bytes)> note_written);
  // Ends the watch. A file that still has a writer counts as interrupted from then on.
  void stop();

  bool has_room_for_another();
  // Holds the file until its loan is over, and calls `on_news` when it has been finished or
  // reopened.
  void watch(std::shared_ptr<OpenFile> file, std::function<void()> on_news);
  // Finishes the files whose last writer has gone.
  void settle();
  // Whether a writer would now get ENOSPC.
  bool is_disk_full() const;
  void wake() { watching_.wake(); }

 private:
  struct Watched {
    std::shared_ptr<OpenFile> file;
    std::function<void()> on_news;
  };

  Time step();
  void hold_reserve(bool is_busy);

  Core& core_;
  FreeSpace& free_space_;
  ErrorList& errors_;
  const std::function<void(uint64_t)> note_written_;
  Guarded<std::vector<Watched>> watched_;
  Guarded<std::unique_ptr<File>> reserve_;
  std::atomic<uint64_t> largest_file_ = 0;  // 0 until the index has been asked
  std::atomic<Time> last_busy_ = 0;

  // For the watching thread only.
  Time counted_since_ = 0;
  uint64_t counted_bytes_ = 0;

  RepeatingTask watching_;
};

}  // namespace ckptfs
