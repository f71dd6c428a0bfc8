#pragma once

// Makes the first save after a resume from a remote a delta.
//
// A file can only be coded against blocks that the store has. So when a new file could follow a
// remote one that a reader has loaded, the remote one is first copied into the store and packed.
// Nothing is copied until such a file is saved, and a copy that fails only costs the saving.

#include <set>

#include "base/background.h"
#include "store/packing/packer.h"
#include "store/upkeep/block_lock.h"

namespace ckptfs {

// Thread-safe. It borrows the core, the lock and the packer.
class RemoteBases {
 public:
  RemoteBases(Core& core, BlockLock& lock, Packer& packer);

  // Has the bases of these staged contents copied, and waits for as long as that makes good
  // progress. Returns the contents that can now be packed. `check` cancels the wait by throwing.
  // The caller must not hold the block lock.
  std::vector<ContentId> prepare(std::vector<ContentId> staged, const std::function<void()>& check);

 private:
  // What tells whether one file could follow another.
  struct Outline {
    ContentId id = 0;
    uint64_t size = 0;
    std::string path;
    std::set<uint32_t> keys;  // of its tensors
    bool is_copied = false;
  };

  void serve_requests();
  void copy_bases_of(ContentId follower);
  std::vector<Outline*> loaded_files();
  std::vector<Outline*> choose_bases(const Content& follower);
  void copy(ContentId remote, const Heartbeat& heartbeat);
  void note_progress(uint64_t bytes);

  Core& core_;
  BlockLock& lock_;
  Packer& packer_;

  Mutex serving_;                          // lets one thread copy at a time
  std::map<ContentId, Outline> outlines_;  // of loaded remote files; for that thread

  Mutex mutex_;
  Condition served_one_;
  std::set<ContentId> requests_ GUARDED_BY(mutex_);
  std::set<ContentId> served_ GUARDED_BY(mutex_);
  Condition::Clock::time_point deadline_ GUARDED_BY(mutex_);
  RepeatingTask copying_;  // last, since it uses the rest
};

}  // namespace ckptfs
