#pragma once

#include "store/contents/contents.h"
#include "store/names/inode_pins.h"

namespace ckptfs {

// The passive parts of an open store, on which packing, collection and the tree all work. Each is
// thread-safe.
struct Core {
  Core(const std::string& path, const StoreOptions& requested);

  Os& os() const { return folder.os(); }
  // Free space that writers may not take, so that packing and collection can always work.
  static uint64_t reserve(const DiskSpace& space);
  // Small enough that a pack can be compacted within the reserve.
  uint64_t pack_target() const;

  const StoreOptions options;
  StoreFolder folder;
  Index index;
  PackReader packs;
  BlockDecoder decoder;
  BlockCache cache;
  Contents contents;
  InodePins pins;
  ThreadPool workers;                         // for packing and collection, at low priority
  Retention retention;                        // fixed once the store is open
  std::unique_ptr<RemoteFiles> remote_files;  // may be null; last, since it uses the rest
};

// Called often during long work, from any thread, with the bytes just dealt with. It throws to
// stop the work.
using Heartbeat = std::function<void(uint64_t bytes)>;

}  // namespace ckptfs
