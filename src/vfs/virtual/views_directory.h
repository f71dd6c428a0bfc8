#pragma once

#include "vfs/virtual_node.h"

namespace ckptfs {

// DIRECTORY/.views: its checkpoint as up to three safetensors files of whole tensors. Looking up
// one that cannot be made throws EIO, and errors.txt then says why.
std::shared_ptr<const VirtualNode> open_views_directory(Tree& tree, Ino directory);

}  // namespace ckptfs
