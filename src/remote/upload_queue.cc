#include "remote/upload_queue.h"

#include "base/error.h"

namespace ckptfs::remote {
namespace {

constexpr uint64_t kMostBytesUnderWay = 128 * kMiB;
// Charged for each object, so that few wait in line when a failure comes.
constexpr uint64_t kLeastUploadCharge = 4 * kMiB;

}  // namespace

UploadQueue::UploadQueue(Remote& remote)
    : remote_(remote), data_(remote.list(Shelf::data)), files_(remote.list(Shelf::files)) {}

UploadQueue::~UploadQueue() {
  std::unique_lock lock(mutex_);
  sent_.wait(lock, [this] { return under_way_ == 0; });
}

bool UploadQueue::has(const DataObject& object) const {
  const auto found = data_.find(object.name);
  return found != data_.end() && found->second == object.size;
}

Digest UploadQueue::send(Shelf shelf, Bytes bytes) {
  const Digest name = Digest::of(bytes);
  const auto [known, is_new] = (shelf == Shelf::data ? data_ : files_).emplace(name, bytes.size());
  if (!is_new && std::exchange(known->second, bytes.size()) == bytes.size()) return name;

  wait_until_below(kMostBytesUnderWay);
  const uint64_t charge = std::max<uint64_t>(bytes.size(), kLeastUploadCharge);
  const std::lock_guard lock(mutex_);
  under_way_ += charge;
  remote_.pool().post([this, shelf, name, charge, bytes = std::move(bytes)] {
    std::unique_lock result(mutex_);
    try {
      if (!failure_) {
        result.unlock();
        remote_.put(shelf, name, bytes);
        result.lock();
      }
    } catch (const std::exception&) {
      result.lock();
      if (!failure_) failure_ = std::current_exception();
    }
    under_way_ -= charge;
    sent_.notify_all();
  });
  return name;
}

void UploadQueue::wait() {
  wait_until_below(1);
}

void UploadQueue::wait_until_below(uint64_t bytes) {
  std::unique_lock lock(mutex_);
  sent_.wait(lock, [&] { return under_way_ < bytes; });
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace ckptfs::remote
