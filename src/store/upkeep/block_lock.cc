#include "store/upkeep/block_lock.h"

namespace ckptfs {

bool BlockLock::try_take(Time patience) {
  const auto deadline = Condition::Clock::now() + std::chrono::nanoseconds(patience);
  Lock lock(mutex_);
  while (is_held_ && freed_.wait_until(lock, deadline)) {
  }
  return !std::exchange(is_held_, true);
}

BlockLock::Hold::Hold(BlockLock& lock, Progress progress, uint64_t total)
    : lock_(lock), progress_(std::move(progress)), total_(total), start_(lock.bytes_worked_) {
  ++lock.waiters_;
  const std::shared_ptr<void> waiting(nullptr, [&](void*) { --lock.waiters_; });
  while (!lock.try_take(kSecond / 10)) report();
}

BlockLock::Hold::~Hold() {
  const Lock lock(lock_.mutex_);
  lock_.is_held_ = false;
  lock_.freed_.notify_all();
}

Heartbeat BlockLock::Hold::heartbeat() {
  return [this](uint64_t bytes) {
    lock_.bytes_worked_ += bytes;
    report();
  };
}

void BlockLock::Hold::report() {
  if (!progress_ || reporting_.test_and_set()) return;
  const std::shared_ptr<void> reporting(nullptr, [&](void*) { reporting_.clear(); });
  try {
    progress_(std::min(total_, lock_.bytes_worked_ - start_), total_);
  } catch (const std::exception& reason) {
    throw Error(ECANCELED, reason.what());
  }
}

}  // namespace ckptfs
