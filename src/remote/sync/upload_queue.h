#pragma once

#include <set>

#include "remote/remote.h"

namespace ckptfs::remote {

// Sends objects side by side, in bounded memory. For one thread, which must hold a push's lease
// throughout. Destruction waits for what is under way.
class UploadQueue {
 public:
  explicit UploadQueue(Remote& remote) : remote_(remote) {}
  UploadQueue(const UploadQueue&) = delete;
  UploadQueue& operator=(const UploadQueue&) = delete;
  ~UploadQueue();

  // These two throw the first failure of any earlier object. A large object that a push which was
  // cut off has left there is not sent again.
  Digest send(ObjectKind kind, Bytes bytes);
  void wait();

 private:
  void wait_until_below(uint64_t bytes);

  Remote& remote_;
  std::set<std::pair<ObjectKind, Digest>> queued_;
  Mutex mutex_;
  Condition sent_;
  uint64_t under_way_ GUARDED_BY(mutex_) = 0;
  std::exception_ptr failure_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs::remote
