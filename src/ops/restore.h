#pragma once

#include <optional>
#include <string>
#include <vector>

#include "vfs/tree.h"

namespace ckptfs::ops {

// Something that used to be at a path.
struct OldVersion {
  std::string path;
  uint32_t number = 0;  // among the path's versions, from 1 for the oldest
  uint64_t row = 0;     // in the history table
  Inode inode;
  Time retired = 0;
  bool deleted = false;  // rather than overwritten
  Time expires = 0;      // 0: not by time
  Flaw flaw = Flaw::none;
  bool is_kept_weights = false;  // from .history, and no version
};

// The old versions of `path` and of all below it, by path and then oldest first.
std::vector<OldVersion> old_versions(Tree& tree, const std::string& path);

struct RestoreOptions {
  std::optional<uint32_t> version;
  std::optional<std::string> to;
  // For a folder that exists: also bring back the previous version of each overwritten file.
  bool rolls_back = false;
};

// Brings back a file or folder, all at once and without copying data. A file that is replaced
// becomes a version in turn. A thinned tag gets its state back, and a tag that has left the trash
// comes back with the weights that were kept. Returns what was restored, with the paths that it has
// now.
std::vector<OldVersion> restore(Tree& tree, const std::string& path, const RestoreOptions& options);

}  // namespace ckptfs::ops
