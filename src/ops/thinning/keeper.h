#pragma once

#include "base/background.h"
#include "ops/thinning/retired.h"

namespace ckptfs::ops {

// Keeps the weights of the tags that were deleted or overwritten, in the .history beside them, and
// then lets their files expire. All that it has yet to do is in the store's held history, so a
// crash loses nothing. Thread-safe. It must not outlive its tree.
class WeightKeeper {
 public:
  explicit WeightKeeper(Tree& tree) : tree_(tree) {}

  // From now on it also works in the background. Call it before any other work on the tree.
  void start();
  // Deals with all that is due. What fails stays held, and is listed in errors().
  void catch_up(const Progress& progress);
  std::vector<std::string> errors() { return errors_.all(); }

 private:
  void work(bool hurries, const Progress& progress);

  Tree& tree_;
  Mutex working_;
  ErrorList errors_;
  RepeatingTask task_;
};

// The path of the weights that were kept last for the tag at `path`, if any.
std::optional<std::string> kept_weights_of(Tree& tree, const std::string& path);

}  // namespace ckptfs::ops
