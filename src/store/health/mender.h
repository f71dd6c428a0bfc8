#pragma once

#include "store/health/pack_check.h"
#include "store/upkeep/block_lock.h"
#include "store/upkeep/collector.h"

namespace ckptfs {

// Makes packs sound again: from their parity, or else with blocks from a remote. It takes the block
// lock itself, and never holds it while it fetches. Thread-safe. It borrows all that it is given.
class Mender {
 public:
  Mender(Core& core, BlockLock& lock, Collector& collector)
      : core_(core), lock_(lock), collector_(collector) {}

  // The packs that are missing, or in which reads have met damage that is still there. In order.
  std::vector<PackId> damaged_packs();
  // Adds to `repairs` what it has done, which the store's list of repairs gets too. Returns whether
  // the pack is now sound, with its parity, or is no longer needed.
  bool mend(PackId pack, const FetchBlock& fetch, const Heartbeat& heartbeat,
            std::vector<std::string>& repairs);

 private:
  using Recovered = std::vector<std::pair<BlockId, Buffer>>;

  std::vector<BlockId> lost_blocks(PackId pack);
  size_t recover(std::vector<BlockId> lost, const FetchBlock& fetch, const Heartbeat& heartbeat);
  void store_anew(const Recovered& blocks);
  bool retire(PackId pack, const Heartbeat& heartbeat);

  Core& core_;
  BlockLock& lock_;
  Collector& collector_;
};

}  // namespace ckptfs
