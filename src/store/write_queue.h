#pragma once

#include "base/mutex.h"
#include "base/range_set.h"

namespace ckptfs {

// Puts one file's writes in order, and knows which of them have room on the disk already, so that
// they can be acknowledged while they wait. Thread-safe.
class WriteQueue {
 public:
  // A place in the queue, which is given up on destruction.
  class Place {
   public:
    // Waits while the queue is full.
    Place(WriteQueue& queue, Range range);
    Place(const Place&) = delete;
    Place& operator=(const Place&) = delete;
    ~Place();

    bool has_room() const { return has_room_; }
    void wait_for_turn() const { queue_.wait_until_done(number_); }

   private:
    WriteQueue& queue_;
    uint64_t number_ = 0;
    bool has_room_ = false;
  };

  bool has_room_for(Range range);
  void set_room(Range room);
  // Waits for the writes that have a place now.
  void drain();

 private:
  void wait_until_done(uint64_t count);

  Mutex mutex_;
  Condition moved_;
  uint64_t begun_ GUARDED_BY(mutex_) = 0;
  uint64_t done_ GUARDED_BY(mutex_) = 0;
  Range room_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs
