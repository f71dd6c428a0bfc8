#pragma once

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// Reads one framework's layout, and no large tensor's data. Returns nothing if the folder is not of
// its kind. If it is, but cannot be joined, it throws an Error that names the cause. It need not
// check that pieces lie in bounds and cover their tensors, nor drop empty ones: join_folder() does.
// The list is in sources.cc, and the first reader that answers wins.
using SourceReader = std::optional<Checkpoint> (*)(const Folder& folder);

// The checkpoint in the subfolder that `latest` files lead to, or else in `folder`, if there is
// one. Throws what its reader throws. A set with a hole or an overlap comes back empty, with a
// problem.
std::optional<Checkpoint> find_checkpoint(const Folder& folder);
// The same, but throws ENOENT if there is none.
Checkpoint join_folder(const Folder& folder);

// The same for one file of any format. An index, or one of a numbered series, stands for all
// shards.
Checkpoint join_file(const Folder& folder, const std::string& name);

}  // namespace ckptfs::joined
