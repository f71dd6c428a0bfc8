#pragma once

#include <map>
#include <set>

#include "store/core.h"

namespace ckptfs {

class PackBatch;

// Turns closed staging files into blocks. pack() is for one thread at a time, and must not overlap
// with collection; the other calls are thread-safe.
class Packer {
 public:
  explicit Packer(Core& core) : core_(core) {}

  // Packs the files that are closed now, oldest first. A file that cannot be packed stays staged
  // and readable, is noted in failures(), and is left alone for a while unless `retry` is set:
  // if it lacked room, until there is more.
  void pack(const Heartbeat& heartbeat, bool retry);

  // See Tree::prefer_base().
  void prefer_base(Ino target, Ino base);
  std::vector<Error> failures();

 private:
  struct Failure {
    Error error;
    Time failed_at;
    uint64_t room_to_retry;  // if it failed for lack of room
  };

  // Packs the files near `content` that are casts of one another, masters first.
  void pack_casts(PackBatch& batch, const std::shared_ptr<Content>& content,
                  std::set<ContentId>& searched, const Heartbeat& heartbeat);
  std::vector<ContentId> preferred_bases(ContentId content);
  bool is_due(const Failure& failure) const;
  bool is_resting(ContentId content);
  void note_failure(ContentId content, const Error& error, uint64_t wasted_bytes);

  Core& core_;
  std::mutex mutex_;
  std::map<Ino, Ino> base_by_target_;
  std::map<ContentId, Failure> failures_;
};

}  // namespace ckptfs
