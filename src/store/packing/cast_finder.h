#pragma once

// Finds 16-bit tensors that are f32 tensors rounded, by content alone. For one thread.

#include <map>
#include <set>

#include "store/core/core.h"

namespace ckptfs {

// A place in a file of f32 master weights.
struct MasterPlace {
  std::shared_ptr<Content> file;  // null if none was found
  uint64_t offset = 0;
  std::shared_ptr<const ByteSource> staged;  // stays readable once the file is packed; may be null
};

// Where the first and the last value of a 16-bit block come from.
struct CastMatch {
  MasterPlace first;
  MasterPlace last;
};

// By the block's offset in its file.
using CastMatches = std::map<uint64_t, CastMatch>;

struct CastPlan {
  std::map<ContentId, std::shared_ptr<Content>> masters;
  std::map<ContentId, CastMatches> targets;
};

// Looks at a staged file and at the closed files of its tag that were written around the same time.
// Adds the files that need no search of their own after this one to `searched`.
CastPlan plan_casts(Core& core, const std::shared_ptr<Content>& content,
                    std::set<ContentId>& searched);

}  // namespace ckptfs
