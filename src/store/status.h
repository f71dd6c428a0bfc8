#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

namespace ckptfs {

// Called from any thread, one call at a time, as long work advances. Throwing cancels the wait.
using Progress = std::function<void(uint64_t done_bytes, uint64_t total_bytes)>;

// Called often during long work, from any thread, with the bytes just dealt with. It throws to
// stop the work.
using Heartbeat = std::function<void(uint64_t bytes)>;

// A large file that is stored without tensor coding.
struct UncodedFile {
  std::string path;
  uint64_t size = 0;
  std::string reason;
};

struct Repair {
  int64_t time = 0;  // in nanoseconds since 1970
  std::string text;
};

struct Status {
  uint64_t files = 0;
  uint64_t logical_bytes = 0;  // what the files would take in a plain folder
  uint64_t stored_bytes = 0;   // all that the store takes on disk
  uint64_t pending_bytes = 0;  // written and not yet packed
  uint64_t pending_files = 0;
  uint64_t remote_only_bytes = 0;  // of the logical ones
  uint64_t trash_files = 0;        // deleted, and still restorable
  uint64_t trash_bytes = 0;        // stored for them alone
  uint64_t version_files = 0;      // overwritten, and still restorable
  uint64_t version_bytes = 0;      // stored for them and for no present file
  uint64_t kept_files = 0;         // of the tags that have only their weights left
  uint64_t kept_bytes = 0;         // stored for them and for no other present file
  bool throttling = false;         // writers are waiting for packing to catch up
  bool passthrough = false;        // new files can be lent to the kernel
  uint64_t blocks_decoded = 0;     // for readers, since the store was opened
  std::vector<UncodedFile> uncoded;
  std::vector<Repair> repairs;      // the latest, oldest first
  std::vector<std::string> errors;  // from background work, while their cause lasts
};

}  // namespace ckptfs
