#include "store/contents/remote_reads.h"

#include <algorithm>

namespace ckptfs {

void RemoteReads::note(ContentId id, uint64_t bytes_read, uint64_t file_size) {
  constexpr size_t kMostRememberedFiles = 1024;
  if (file_size < kSmallestRemoteBase) return;
  const Lock lock(mutex_);
  Reads& reads = reads_[id];
  reads = {reads.bytes + std::min(bytes_read, file_size), file_size, ++clock_};
  if (reads_.size() <= kMostRememberedFiles) return;
  reads_.erase(std::ranges::min_element(reads_, {}, [](auto& one) { return one.second.last; }));
}

std::vector<ContentId> RemoteReads::loaded() const {
  std::map<uint64_t, ContentId, std::greater<>> by_time;
  const Lock lock(mutex_);
  for (const auto& [id, reads] : reads_) {
    if (reads.bytes >= reads.file_size / 4) by_time.emplace(reads.last, id);
  }
  std::vector<ContentId> ids;
  ids.reserve(by_time.size());
  for (const auto& [time, id] : by_time) ids.push_back(id);
  return ids;
}

void RemoteReads::forget(ContentId id) {
  const Lock lock(mutex_);
  reads_.erase(id);
}

}  // namespace ckptfs
