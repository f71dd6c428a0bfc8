#pragma once

#include <atomic>
#include <set>

#include "store/upkeep/rebase.h"

namespace ckptfs {

// Gives back the space of what nothing refers to any more. For one thread at a time, never beside
// packing; readers and writers may carry on.
class Collector {
 public:
  enum class Effort {
    quick,     // as routine, but codes nothing anew
    routine,   // rewrites data only where much is gained
    thorough,  // rewrites data wherever anything is gained
  };

  explicit Collector(Core& core) : core_(core) {}

  void collect(Effort effort, const Heartbeat& heartbeat);
  // Frees those of these staged contents that nothing needs. It touches no block, so any thread may
  // call it at any time.
  void release_staged(const std::vector<ContentId>& contents);
  // Whether files were left only because they are still open somewhere.
  bool is_waiting_for_readers() const { return waiting_for_readers_; }

 private:
  void release_files();
  void erase_nameless_inodes();
  bool erase_unused_contents();
  void erase_unused_blocks();
  void remove_empty_packs();
  void compact_packs(Effort effort, const Heartbeat& heartbeat);

  Core& core_;
  std::atomic<bool> waiting_for_readers_ = false;
  FruitlessRebases fruitless_rebases_;
};

}  // namespace ckptfs
