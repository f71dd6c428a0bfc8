#pragma once

#include "store/open_file.h"
#include "vfs/tree.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

std::unique_ptr<Handle> stored_handle(Tree& tree, Ino ino, std::shared_ptr<OpenFile> file,
                                      bool writable);
std::unique_ptr<Handle> virtual_handle(std::shared_ptr<const VirtualNode> node);

}  // namespace ckptfs
