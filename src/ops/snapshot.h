#pragma once

// Copies that share their source's contents. Each is one transaction, and reads no file's data.

#include <string_view>

#include "vfs/tree.h"

namespace ckptfs::ops {

// Makes `name` in `directory` a writable copy of a file or a whole folder, with its owners, modes,
// times, extended attributes and inner hard links. A file that is being written is copied as far
// as it has come, and the copy counts as interrupted.
Inode clone_into(Tree& tree, Ino source, Ino directory, std::string_view name);

}  // namespace ckptfs::ops
