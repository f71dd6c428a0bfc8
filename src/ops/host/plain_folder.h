#pragma once

#include <set>

#include "ops/host/host_draft.h"
#include "vfs/tree.h"

namespace ckptfs::ops {

// A tree that shows a folder of this machine as it was listed, so that its checkpoints are judged
// by the same rules as a store's. Files are read where they are, and nothing there is changed.
// Not thread-safe, but its tree is.
class PlainFolder {
 public:
  // `folder` is absolute and free of links. Its path in the tree is the same, without the first
  // slash. A folder that is missing is missing there too. Throws EFBIG if it holds too many files.
  explicit PlainFolder(const std::string& folder);

  Tree& tree() { return tree_; }
  // Its checkpoints, whole or not, by their paths from the folder.
  std::set<std::string> tags();
  // Whether the tag at that path is a folder whose writer shows where a save ends.
  bool has_end_marker(const std::string& path);

 private:
  const std::string folder_;
  HostDraft scratch_;  // for the tree's index
  Tree tree_;
};

}  // namespace ckptfs::ops
