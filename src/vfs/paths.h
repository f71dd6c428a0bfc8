#pragma once

// Work on a tree by path. Thread-safe.

#include "vfs/tree.h"

namespace ckptfs {

// What `path` names, following the links that stay inside the tree. Throws ENOENT otherwise.
Inode find_path(Tree& tree, std::string_view path);

// Hears of each lookup on the way along a path, ".." included.
using OnStep =
    std::function<void(Ino directory, std::string_view name, const std::optional<Inode>& found)>;
// The same from a folder, among stored files only, and with nothing in place of an error.
std::optional<Inode> follow_path(Tree& tree, Ino from, std::string_view path,
                                 const OnStep& on_step = {});

// The innermost folder above `path` that exists, with links followed, and what is left of the way
// from there to the folder of `path`.
std::pair<Ino, std::string_view> nearest_folder_above(Tree& tree, std::string_view path);

// Calls `visit` for everything below a folder, each folder after its contents. `visit` may remove
// what it is given.
using Visitor = std::function<void(Ino directory, const std::string& name, const Inode& inode)>;
void walk_below(Tree& tree, Ino directory, const Visitor& visit);

// Like `rm -rf`.
void remove_all(Tree& tree, Ino directory, std::string_view name);

}  // namespace ckptfs
