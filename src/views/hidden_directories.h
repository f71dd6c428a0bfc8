#pragma once

#include "vfs/virtual_node.h"

namespace ckptfs {

// DIRECTORY/.params: it mirrors the subfolders, and has a folder of parameter files for each file
// with tensors.
std::shared_ptr<const VirtualNode> open_params_directory(Tree& tree, Ino directory);

// DIRECTORY/.views: its checkpoint as up to three safetensors files of whole tensors. Looking up
// one that cannot be made throws EIO, and errors.txt then says why.
std::shared_ptr<const VirtualNode> open_views_directory(Tree& tree, Ino directory);

// DIRECTORY/.history: what was deleted in it and can still be read. Null while there is nothing, so
// that a real entry can take the name.
std::shared_ptr<const VirtualNode> open_history_directory(Tree& tree, Ino directory);

// Opens any of the three. Give it to a Tree as its OpenHiddenDirectory. Thread-safe.
std::shared_ptr<const VirtualNode> open_hidden_directory(Tree& tree, Ino directory,
                                                         std::string_view name);

}  // namespace ckptfs
