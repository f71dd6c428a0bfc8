#pragma once

#include "remote/remote.h"

namespace ckptfs::remote {

struct CollectOptions {
  // Runs, tags or files, listed or in the history, as paths from the top. They may be globs.
  std::vector<std::string> doomed;
  // Takes only what left the listing at least this long ago: all of it, or what `doomed` names.
  std::optional<Time> older_than;
  bool dry_run = false;
  Time patience = 0;  // for pushes to end, after which it throws EBUSY
};

struct CollectReport {
  std::vector<std::string> deleted;  // the topmost paths that lose something
  uint64_t deleted_files = 0;
  uint64_t removed_objects = 0;
  uint64_t freed_bytes = 0;
  uint64_t noncurrent_bytes = 0;  // removed, but kept by a bucket with versioning
  uint64_t stored_bytes = 0;
};

// Forgets the chosen versions for good, all at once, and then removes the objects that no version
// needs. If one of `doomed` names nothing, it throws ENOENT and changes nothing.
CollectReport collect(Remote& remote, const CollectOptions& options);

}  // namespace ckptfs::remote
