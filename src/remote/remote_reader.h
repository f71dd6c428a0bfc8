#pragma once

#include "base/recent_values.h"
#include "remote/remote.h"
#include "store/core.h"

namespace ckptfs::remote {

// Reads the files of one remote, fetching only the payloads that a read needs and that the store
// lacks. Thread-safe. It borrows the store and the remote.
class RemoteReader {
 public:
  RemoteReader(Core& core, Remote& remote);

  // Throws a damage error unless the record `file` describes what `version` and `size` promise.
  // The view throws EREMOTEIO for any failure but damage, and must not outlive this reader.
  std::shared_ptr<const FileView> open(const Digest& file, const Digest& version, uint64_t size);
  // Drops what has been fetched for a file from the disk.
  void forget_fetched(const Digest& file);
  // For a file that will be read whole: gets its small pieces in few requests, side by side.
  // Damage is left for the read to report.
  void fetch_ahead(const Digest& file);

 private:
  class OpenedFile;
  class View;

  std::shared_ptr<const OpenedFile> load(const Digest& file);
  Buffer decode_for_cache(BlockId id);

  Core& core_;
  Remote& remote_;

  std::mutex mutex_;
  uint64_t last_slot_ = 0;
  std::unordered_map<uint64_t, std::weak_ptr<const OpenedFile>> by_slot_;
  RecentValues<Digest, std::shared_ptr<const OpenedFile>> recent_;
  BlockCache blocks_;  // last, so that its threads end first
};

// Throws `error` again: as it is for damage and cancellation, and otherwise as EREMOTEIO, so that
// nobody takes a remote's missing key or refused request for a fact about a file.
[[noreturn]] void fail_remotely(const Error& error);

}  // namespace ckptfs::remote
