#include "store/write_queue.h"

namespace ckptfs {
namespace {

// Each holds a thread and its request.
constexpr uint64_t kMostQueuedWrites = 4;

bool covers(Range room, Range range) {
  return room.begin <= range.begin && range.end <= room.end;
}

}  // namespace

WriteQueue::Place::Place(WriteQueue& queue, Range range) : queue_(queue) {
  Lock lock(queue.mutex_);
  number_ = queue.begun_++;
  while (number_ - queue.done_ >= kMostQueuedWrites) queue.moved_.wait(lock);
  has_room_ = covers(queue.room_, range);
}

WriteQueue::Place::~Place() {
  wait_for_turn();
  const Lock lock(queue_.mutex_);
  ++queue_.done_;
  queue_.moved_.notify_all();
}

bool WriteQueue::has_room_for(Range range) {
  const Lock lock(mutex_);
  return covers(room_, range);
}

void WriteQueue::set_room(Range room) {
  const Lock lock(mutex_);
  room_ = room;
}

void WriteQueue::drain() {
  Lock lock(mutex_);
  for (const uint64_t goal = begun_; done_ < goal;) moved_.wait(lock);
}

void WriteQueue::wait_until_done(uint64_t count) {
  Lock lock(mutex_);
  while (done_ < count) moved_.wait(lock);
}

}  // namespace ckptfs
