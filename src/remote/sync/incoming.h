#pragma once

#include "remote/sync/merged.h"

namespace ckptfs::remote {

using Paths = std::set<std::string>;

// The paths at or under `top` that the tree or the merged folder has.
Paths paths_under(Store& store, const Merged& merged, const std::string& top);
// The paths at which the tree may differ from `now`, given that it matched `before`.
Paths paths_changed(Store& store, const Merged& before, const Merged& now);

struct Arrivals {
  // For a pull: packed files with the bytes of operations, by key, under names in a draft. Other
  // files arrive as references to the remote.
  std::map<uint64_t, Ino> fetched;
  // For a pull: a version here that the remote lacks stays, even if a newer one was saved there.
  bool keeps_unsent = false;
  // For a pull: what is to come back as this store's own work, under these paths.
  std::vector<SharedFolder::Fate> revived;
};

// Makes the tree match the merged folder at `paths`, all at once. Nothing that the remote lacks is
// deleted, and what is replaced becomes an old version. Returns the paths that have to wait: they
// are being written, have just changed here, or hold what has yet to be pushed.
Paths take_in(Tree& tree, const Merged& merged, const Paths& paths, const Arrivals& arrivals = {});

}  // namespace ckptfs::remote
