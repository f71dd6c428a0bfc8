#pragma once

#include "remote/sync/outgoing.h"

namespace ckptfs::remote {

struct EvictReport {
  uint64_t files = 0;
  uint64_t logical_bytes = 0;
  std::vector<Unpushed> kept;  // the remote is not known to hold these
};

// Replaces the bytes of the files at or under `top` by references to the remote, for each file that
// the remote is found to hold just as it is here. Their space comes back with the next collection.
EvictReport evict(Tree& tree, Remote& remote, const std::string& top, const Progress& progress);

}  // namespace ckptfs::remote
