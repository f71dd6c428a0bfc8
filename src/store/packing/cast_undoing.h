#pragma once

#include <set>

#include "store/core/core.h"

namespace ckptfs {

// Weights that are stored as casts keep their masters on the disk. For the tags that have only
// their weights left, this codes them as deltas of each other instead. The caller holds the block
// lock.
class CastUndoer {
 public:
  explicit CastUndoer(Core& core) : core_(core) {}

  // Takes those of the files that are packed and that it has not seen to yet.
  void run(const Heartbeat& heartbeat);

 private:
  void undo_casts(ContentId id, std::vector<ContentId> bases, const Heartbeat& heartbeat);

  Core& core_;
  std::set<ContentId> done_;
};

}  // namespace ckptfs
