#pragma once

#include "base/error.h"
#include "base/recent_values.h"
#include "remote/remote.h"
#include "store/blocks/block_cache.h"
#include "store/store.h"

namespace ckptfs::remote {

// Reads the files of one remote, fetching only the payloads that a read needs and that the store
// lacks. Thread-safe. It borrows the store and the remote.
class RemoteReader {
 public:
  enum class Sources : uint8_t { store_first, remote_only };

  RemoteReader(Store& store, Remote& remote, Sources sources = Sources::store_first);

  // Throws a damage error unless the record `file` describes a file of that size.
  // The view throws EREMOTEIO for any failure but damage, and must not outlive this reader.
  std::shared_ptr<const FileView> open(const FileRef& file, uint64_t size);
  // The bytes of one node of a record. Throws a damage error unless they have that hash.
  Buffer decode_node(const FileRef& file, BlockId node, uint64_t hash);
  // Drops what has been fetched for a file from the disk.
  void forget_fetched(const FileRef& file);
  // For a file that will be read whole: gets its small pieces in few requests, side by side.
  // Damage is left for the read to report.
  void fetch_ahead(const FileRef& file);

 private:
  class OpenedFile;
  class View;

  std::shared_ptr<const OpenedFile> load(const FileRef& file);
  Buffer decode_for_cache(BlockId id);

  Store& store_;
  Remote& remote_;
  const Sources sources_;

  Mutex mutex_;
  uint64_t last_slot_ GUARDED_BY(mutex_) = 0;
  std::unordered_map<uint64_t, std::weak_ptr<const OpenedFile>> by_slot_ GUARDED_BY(mutex_);
  RecentValues<FileRef, std::shared_ptr<const OpenedFile>> recent_;
  BlockCache blocks_;  // last, so that its threads end first
};

// Throws `error` again: as it is for damage and cancellation, and otherwise as EREMOTEIO, so that
// nobody takes a remote's missing key or refused request for a fact about a file.
[[noreturn]] void fail_remotely(const Error& error);

}  // namespace ckptfs::remote
