#pragma once

#include "checkpoint/thinning/plan.h"
#include "ops/draft.h"

namespace ckptfs::ops {

// The new files of a plan, written and durable, which wait to take their places. Not thread-safe.
// It borrows the tree and the plan.
class ThinnedFiles {
 public:
  ThinnedFiles(Tree& tree, const checkpoint::ThinningPlan& plan, bool is_loose,
               const Progress& progress);

  // Carries the plan out in the folder that its paths start from, and marks the tag. Folders keep
  // their times. Throws EAGAIN if a file has changed since the plan was made.
  void apply(TreeEdit& edit, Ino root, bool uses_trash) const;

 private:
  void write(const std::string& name, const Inode& attributes, const FileView& bytes,
             const Heartbeat& heartbeat);
  void require_unchanged(const TreeEdit& edit, Ino root, const checkpoint::TagFile& file) const;
  void mark(TreeEdit& edit, Ino root) const;

  Tree& tree_;
  const checkpoint::ThinningPlan& plan_;
  const bool is_loose_;
  Scratch scratch_;
};

// The place of `path` below the folder `root`. It follows no links, and throws ENOENT if a folder
// on the way is missing. The result points into `path`.
NameAt name_below(const IndexView& index, Ino root, std::string_view path);

}  // namespace ckptfs::ops
