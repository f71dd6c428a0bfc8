#pragma once

#include "remote/incoming.h"

namespace ckptfs::remote {

struct PullReport {
  std::vector<std::string> tags;  // that gained something
  uint64_t files = 0;
  uint64_t logical_bytes = 0;
  uint64_t fetched_bytes = 0;
  std::vector<Conflict> conflicts;
  std::vector<std::string> kept;      // changed here, and left as they are
  std::vector<std::string> problems;  // why some tags did not come
};

// Copies what the remote has at or under `top` into the store, each tag whole or not at all.
// Throws ENOENT if it has nothing there. The bytes are checked and then packed anew, so nothing
// that a remote says about codings reaches the store.
PullReport pull(Tree& tree, Remote& remote, const std::string& top, const Progress& progress);

}  // namespace ckptfs::remote
