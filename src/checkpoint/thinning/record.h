#pragma once

// What thinning did to a tag. A folder has it as a file, and a loose file as an extended attribute
// (store/weights_only.h). Paths start at the folder, or beside the loose file. Thread-safe.

#include <map>

#include "vfs/tree.h"

namespace ckptfs::checkpoint {

struct ThinningRecord {
  std::vector<std::string> dropped;
  std::map<std::string, uint64_t> added;  // with their sizes; one may have a dropped file's path
  std::map<std::string, std::string> unclassified;  // files that stayed, with the reasons

  std::string serialize() const;
};

// The folder that the paths in the record of the tag at `path` start from.
std::string thinning_root(const std::string& path, const Inode& tag);

// Nothing if the tag has no record, or a malformed one.
std::optional<ThinningRecord> thinning_of(Tree& tree, const Inode& tag);

// The same, but only if it dropped something and none of that is back: a trainer that saves over a
// thinned tag makes it whole again.
std::optional<ThinningRecord> thinning_in_force(Tree& tree, const std::string& path,
                                                const Inode& tag);

// "" if what should be left of it is there, and whole.
std::string why_thinned_tag_is_incomplete(Tree& tree, const std::string& path, const Inode& tag,
                                          const ThinningRecord& record);

}  // namespace ckptfs::checkpoint
