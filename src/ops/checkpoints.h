#pragma once

#include <functional>

#include "vfs/tree.h"

namespace ckptfs::ops {

// A tag, or a checkpoint that is one loose file.
struct Checkpoint {
  std::string path;            // from the tree's root
  Inode inode;                 // with links followed
  Time written = 0;            // the latest mtime of its weights and training state
  std::string why_incomplete;  // "" when it is complete
  // A saved model among Trainer's checkpoints, from which Trainer cannot resume.
  bool lacks_trainer_state = false;
  // The command that computed or froze it, unless a trainer has saved over it since; or "".
  std::string made_by;
};

enum class Newest : uint8_t {
  by_step,  // where names differ only in their step; otherwise by time
  by_time,
};

enum class SearchDepth : uint8_t {
  until_steps,  // a folder with steps in it is one run, and its other folders are left out
  every_folder,
};

// Gives `visit` the checkpoints at or under `path`, newest first, until it returns false. Only
// those that it is given are checked, so stopping early is quick. Throws ENOENT if `path` is
// missing. Safe beside writers.
void visit_checkpoints(Tree& tree, const std::string& path, Newest order,
                       const std::function<bool(const Checkpoint&)>& visit,
                       SearchDepth depth = SearchDepth::until_steps);

// The paths of all the tree's checkpoints, whole or not, in no order.
std::vector<std::string> checkpoint_paths(Tree& tree);

}  // namespace ckptfs::ops
