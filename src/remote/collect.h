#pragma once

#include "remote/remote.h"

namespace ckptfs::remote {

struct CollectReport {
  uint64_t deleted_files = 0;
  uint64_t removed_objects = 0;
  uint64_t freed_bytes = 0;
  uint64_t stored_bytes = 0;
};

// Deletes what lies at or under each of `doomed`, all at once, and throws ENOENT before that if one
// names nothing. Then removes the objects that no name needs, once no push is at work; after
// `patience` it throws EBUSY instead.
CollectReport collect(Remote& remote, const std::vector<std::string>& doomed, Time patience);

}  // namespace ckptfs::remote
