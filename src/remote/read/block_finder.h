#pragma once

#include "remote/log.h"
#include "remote/read/remote_reader.h"

namespace ckptfs::remote {

// Finds on one remote the blocks that a store has lost. Thread-safe. It borrows all that it is
// given.
class BlockFinder {
 public:
  BlockFinder(Store& store, Remote& remote, RemoteReader& reader)
      : store_(store), remote_(remote), reader_(reader), log_(remote) {}

  // Empty if the remote lacks the block, has lost it too, or cannot be reached.
  Buffer fetch(const BlockRecord& block);

 private:
  struct Place {
    FileRef file;
    BlockId node = 0;
  };
  struct Survey {
    Time made_at = 0;
    std::set<FileRef> files;
    std::unordered_map<uint64_t, std::vector<Place>> places;  // by hash, for the store's blocks
  };

  Buffer decode(const Place& place, const BlockRecord& block);
  std::vector<Place> search(uint64_t hash);

  Store& store_;
  Remote& remote_;
  RemoteReader& reader_;
  Log log_;
  std::atomic<Time> failed_at_ = 0;
  Guarded<Survey> survey_;
};

}  // namespace ckptfs::remote
