#pragma once

#include "checkpoint/folder.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

enum class ParameterFormat { npy, safetensors };

// Tensor number `index` of `source` as a file of its own. Reads throw ESTALE once the stored file
// has been edited under it.
std::shared_ptr<const VirtualNode> open_parameter_file(checkpoint::TagFile source, size_t index,
                                                       ParameterFormat format);

}  // namespace ckptfs
