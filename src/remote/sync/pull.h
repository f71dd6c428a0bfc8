#pragma once

#include "remote/sync/incoming.h"

namespace ckptfs::remote {

struct PullReport {
  std::vector<std::string> tags;  // that gained something
  uint64_t files = 0;
  uint64_t logical_bytes = 0;
  uint64_t fetched_bytes = 0;
  uint64_t name_changes = 0;  // names that have gone here as they have there
  std::vector<Conflict> conflicts;
  std::vector<std::string> kept;      // changed here, and left as they are
  std::vector<std::string> repairs;   // of the store's own copies
  std::vector<std::string> problems;  // why some tags did not come
};

// Makes what lies at or under `top` match the remote, with its bytes in the store, each tag whole
// or not at all. If the remote lists nothing there, it brings back what was last deleted there, or
// else throws ENOENT. The bytes are checked and then packed anew, so nothing that a remote says
// about codings reaches the store. It also mends what the store is known to have lost.
PullReport pull(Tree& tree, Remote& remote, const std::string& top, const Progress& progress);

}  // namespace ckptfs::remote
