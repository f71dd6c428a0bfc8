#pragma once

#include "base/background.h"
#include "store/packing/packer.h"
#include "store/upkeep/block_lock.h"
#include "store/upkeep/collector.h"

namespace ckptfs {

// Keeps room on the disk: it holds writers back while packing catches up, and when that is not
// enough gives up the cache of remote data, then the trash, then old versions. Thread-safe. It
// borrows all that it is given.
class FreeSpace {
 public:
  FreeSpace(Core& core, BlockLock& lock, Packer& packer, Collector& collector, ErrorList& errors)
      : core_(core), lock_(lock), packer_(packer), collector_(collector), errors_(errors) {}

  // Before a write: returns at once, waits for packing to catch up, or throws ENOSPC.
  void admit(uint64_t bytes);
  // Before a new name, which on a full disk would use up the room that is kept for deleting.
  void admit_name();
  // For writers that cannot be held back: makes room for `bytes` if it can.
  void prepare_for(uint64_t bytes);
  // Has the next admit() look at the disk.
  void review_soon() { allowance_ = 0; }
  // Whether room may be set aside for writes that have not been admitted yet.
  bool is_roomy() const { return is_roomy_; }
  bool is_throttling() const;
  // A writer counts as held back while the result lives.
  [[nodiscard]] std::shared_ptr<void> note_throttled_writer();
  // Packs these staged contents, making room if some lack it. The caller holds the block lock.
  void pack(const std::vector<ContentId>& contents, const Heartbeat& heartbeat,
            const std::function<bool()>& should_stop = {});
  // Sets aside what it takes to delete every name once another program has filled the disk.
  void keep_room_for_index();

 private:
  // What the index's spare room was last sized for.
  struct IndexRoom {
    uint64_t commits = UINT64_MAX;
    uint64_t margin = 0;
    uint64_t available = 0;
    uint64_t lacking = 0;  // could not be set aside, so the ballast holds it
  };

  bool make_room(uint64_t wanted, const Heartbeat& heartbeat);
  void review(uint64_t bytes);

  Core& core_;
  BlockLock& lock_;
  Packer& packer_;
  Collector& collector_;
  ErrorList& errors_;
  std::atomic<int64_t> allowance_ = 0;  // what may be written until the disk is looked at again
  std::atomic<bool> is_roomy_ = false;
  Guarded<IndexRoom> index_room_;
  std::atomic<Time> last_throttled_ = 0;
  std::atomic<int> throttled_writers_ = 0;
};

}  // namespace ckptfs
