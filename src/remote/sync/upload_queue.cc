#include "remote/sync/upload_queue.h"

#include "base/error.h"

namespace ckptfs::remote {
namespace {

// Sending a smaller object takes no longer than asking for it.
constexpr uint64_t kSmallestResumed = 64 * kKiB;
constexpr uint64_t kMostBytesUnderWay = 128 * kMiB;
// Charged for each object, so that few wait in line when a failure comes.
constexpr uint64_t kLeastUploadCharge = 4 * kMiB;

}  // namespace

UploadQueue::~UploadQueue() {
  Lock lock(mutex_);
  while (under_way_ > 0) sent_.wait(lock);
}

Digest UploadQueue::send(ObjectKind kind, Bytes bytes) {
  const Digest name = Digest::of(bytes);
  if (!queued_.emplace(kind, name).second) return name;

  wait_until_below(kMostBytesUnderWay);
  const uint64_t charge = std::max<uint64_t>(bytes.size(), kLeastUploadCharge);
  const Lock lock(mutex_);
  under_way_ += charge;
  remote_.pool().post([this, kind, name, charge, bytes = std::move(bytes)] {
    Lock result(mutex_);
    std::exception_ptr failure = failure_;
    result.unlock();
    try {
      const bool asks_first = kind == ObjectKind::data && bytes.size() >= kSmallestResumed;
      if (!failure && !(asks_first && remote_.has(kind, name, bytes.size())))
        remote_.put(kind, name, bytes);
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    result.lock();
    if (!failure_) failure_ = failure;
    under_way_ -= charge;
    sent_.notify_all();
  });
  return name;
}

void UploadQueue::wait() {
  wait_until_below(1);
}

void UploadQueue::wait_until_below(uint64_t bytes) {
  Lock lock(mutex_);
  while (under_way_ >= bytes) sent_.wait(lock);
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace ckptfs::remote
