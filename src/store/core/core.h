#pragma once

#include "store/contents/contents.h"
#include "store/contents/remote_reads.h"
#include "store/core/inode_pins.h"
#include "store/health/healer.h"
#include "store/options.h"
#include "store/packs/block_decoder.h"
#include "store/status.h"
#include "store/transaction.h"

namespace ckptfs {

// The passive parts of an open store, on which packing, collection and writers all work. Each is
// thread-safe.
struct Core {
  Core(const std::string& path, const StoreOptions& requested);

  Os& os() const { return folder.os(); }
  DiskSpace space() const { return os().space(folder.path()); }
  IndexView read();
  void write(const std::function<void(Transaction&)>& change);
  // Small enough that a pack can be compacted within the reserve.
  uint64_t pack_target() const;

  const StoreOptions options;
  StoreFolder folder;
  Index index;
  RepairLog repairs;
  PackReader packs;
  BlockDecoder decoder;
  const FetchBlock fetch_block;  // through remote_files
  const Healer healer;           // for readers; new blocks build only on what `decoder` gives
  BlockCache cache;
  Contents contents;
  RemoteReads remote_reads;
  InodePins pins;
  ThreadPool workers;                       // for packing and collection, at low priority
  std::function<void(Ino)> reload_if_open;  // see OpenFile::reload(); fixed once the store is open
  Retention retention;                      // fixed once the store is open
  std::unique_ptr<RemoteFiles> remote_files;  // may be null; last, since it uses the rest
};

}  // namespace ckptfs
