#pragma once

// Puts tags together again from the held entries of the history.
//
// Rotation takes a tag apart file by file, and a save over a tag replaces it file by file. Neither
// waits for ckptfs. So each file that goes is held, and its tag is pieced together afterwards, from
// those files and the ones that are still in place. Thread-safe.

#include <map>

#include "vfs/tree.h"

namespace ckptfs::ops {

// A folder or a loose file as it was before it was deleted or overwritten. It may be no checkpoint.
struct RetiredTag {
  std::string path;  // where it was saved, before any rename on the way to its deletion
  // By their paths below it, which is "" itself. A folder on the way may be missing.
  std::map<std::string, Inode> files;
  std::vector<uint64_t> entries;  // to release once it has been dealt with
  uint64_t last_entry = 0;        // that it has a file from
};

struct HeldHistory {
  std::vector<RetiredTag> tags;    // oldest first; at most one for each path
  std::vector<uint64_t> needless;  // entries that are part of no tag
};

// Leaves out the tags whose deletion or overwrite may still be under way. It waits less for that
// if it `hurries`.
HeldHistory review_held_history(Tree& tree, bool hurries);

// Whether the run that the tag lay in has been removed since, even if it was then made again.
bool has_lost_its_run(const IndexView& index, const RetiredTag& tag);

}  // namespace ckptfs::ops
