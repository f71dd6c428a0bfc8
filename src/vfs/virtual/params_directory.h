#pragma once

#include "vfs/virtual_node.h"

namespace ckptfs {

// DIRECTORY/.params: it mirrors the subfolders, and has a folder of parameter files for each file
// with tensors.
std::shared_ptr<const VirtualNode> open_params_directory(Tree& tree, Ino directory);

}  // namespace ckptfs
