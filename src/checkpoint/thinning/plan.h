#pragma once

// Works out what is left of a tag that keeps only its weights. It changes nothing. Thread-safe.

#include <span>

#include "checkpoint/folder.h"
#include "checkpoint/thinning/record.h"

namespace ckptfs::checkpoint {

// Paths are as in ThinningRecord. It holds the files that it names, and must not outlive their
// tree.
struct ThinningPlan {
  struct NewFile {
    std::string path;
    Inode attributes;  // its mode, owner and times
    std::shared_ptr<const FileView> bytes;
  };

  std::vector<TagFile> dropped;  // only paths and inodes are sure to be set, here and below
  std::vector<TagFile> staying;  // the files of tensors that stay as they are
  std::vector<NewFile> added;
  std::map<std::string, std::string> unclassified;  // with the reasons

  ThinningRecord record() const;
};

ThinningPlan plan_thinning(Tree& tree, Ino tag);
// For the loose files of one save.
ThinningPlan plan_thinning(Tree& tree, Ino directory, std::span<const std::string> names);

}  // namespace ckptfs::checkpoint
