#pragma once

#include <functional>

#include "checkpoint/candidates.h"

namespace ckptfs::checkpoint {

// A tag, or a checkpoint that is one loose file.
struct FoundTag {
  std::string path;            // from the tree's root
  Inode inode;                 // with links followed
  Time written = 0;            // the latest mtime of its weights and training state
  std::string why_incomplete;  // "" when it is complete
  // A saved model among Trainer's checkpoints, from which Trainer cannot resume.
  bool lacks_trainer_state = false;
  // The command that computed or froze it, unless a trainer has saved over it since; or "".
  std::string made_by;
  // Why else it is not where training stopped, though it may be complete; or "".
  std::string why_not_resumable;
  bool is_thinned = false;            // it has lost its training state, on purpose
  std::vector<std::string> partners;  // as in Candidate
};

enum class Newest : uint8_t {
  by_step,  // where names differ only in their step; otherwise by time
  by_time,
};

// Gives `visit` the checkpoints at or under `path`, newest first, until it returns false. Only
// those that it is given are checked, so stopping early is quick, and so is `is_wanted`. Throws
// ENOENT if `path` is missing. Safe beside writers.
void visit_checkpoints(Tree& tree, const std::string& path, Newest order,
                       const std::function<bool(const FoundTag&)>& visit,
                       SearchDepth depth = SearchDepth::until_steps,
                       const std::function<bool(const std::string& path)>& is_wanted = {});

// Gives `visit` up to `count` of the whole tree's folders that were saved into last.
void visit_recent_tags(Tree& tree, size_t count, const std::function<void(const FoundTag&)>& visit);

// The paths of all checkpoints at or under `folder`, whole or not, in no order.
std::vector<std::string> checkpoint_paths(Tree& tree, const std::string& folder);

struct LatestChoice {
  std::optional<std::string> path;
  std::vector<std::pair<std::string, std::string>> passed_over;  // paths, with the reasons
  std::vector<Ino> unfinished;  // those of them that are incomplete
  // One with a lower step that was saved after `path`, as when a run went back and carried on.
  std::optional<std::string> saved_later;
  // Set when there is no `path` and yet training should not start from scratch: why the checkpoints
  // cannot be judged or used, and the newest that may be good.
  std::string doubt;
  std::optional<std::string> candidate;
};

// The newest checkpoint at or under `folder` that training can resume from. What a command made, an
// export or an average is not where training stopped, so it is chosen only for want of a save.
// Without `reads`, only damage that is known already counts.
LatestChoice choose_latest(Tree& tree, const std::string& folder, Newest order, bool reads = true);

// A checkpoint as it was when this was made. It may be gone by then. Immutable.
class KnownTag {
 public:
  KnownTag(Tree& tree, std::string path);
  bool is_older_than(Tree& tree, const std::string& other, Newest order) const;

 private:
  std::string path_;
  Time written_;
};

}  // namespace ckptfs::checkpoint
