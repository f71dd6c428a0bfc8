#pragma once

#include <condition_variable>

#include "remote/remote.h"

namespace ckptfs::remote {

// Sends objects side by side, in bounded memory, and leaves out those that are there. For one
// thread, which must hold a push's lease throughout. Destruction waits for what is under way.
class UploadQueue {
 public:
  // Lists the remote's data and file records.
  explicit UploadQueue(Remote& remote);
  UploadQueue(const UploadQueue&) = delete;
  UploadQueue& operator=(const UploadQueue&) = delete;
  ~UploadQueue();

  // Objects that are on their way count as there.
  bool has(const DataObject& object) const;
  bool has_file(const Digest& name) const { return files_.contains(name); }
  // Has an object that turned out damaged sent again.
  void distrust_file(const Digest& name) { files_.erase(name); }

  // These two throw the first failure of any earlier object.
  Digest send(Shelf shelf, Bytes bytes);
  void wait();

 private:
  void wait_until_below(uint64_t bytes);

  Remote& remote_;
  ObjectSizes data_;
  ObjectSizes files_;

  std::mutex mutex_;
  std::condition_variable sent_;
  uint64_t under_way_ = 0;
  std::exception_ptr failure_;
};

}  // namespace ckptfs::remote
