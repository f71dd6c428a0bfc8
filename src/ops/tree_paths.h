#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "vfs/tree.h"

namespace ckptfs::ops {

// What `path` names, following the links that stay inside the tree. Throws ENOENT otherwise.
Inode find_path(Tree& tree, std::string_view path);

// Calls `visit` for everything below a folder, each folder after its contents. `visit` may remove
// what it is given.
using Visitor = std::function<void(Ino directory, const std::string& name, const Inode& inode)>;
void walk_below(Tree& tree, Ino directory, const Visitor& visit);

// Like `rm -rf`.
void remove_all(Tree& tree, Ino directory, std::string_view name);

}  // namespace ckptfs::ops
