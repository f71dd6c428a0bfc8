#pragma once

#include "store/file_view.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

// One version of a stored file, and the tensors that it had.
struct TensorSource {
  Ino ino = 0;
  std::shared_ptr<const FileView> view;
  uint64_t identity = 0;  // of the view, just before the layout was taken
  std::shared_ptr<const formats::Layout> layout;
};

enum class ParameterFormat { npy, safetensors };

// Tensor number `index` of `source` as a file of its own. Reads throw ESTALE once the stored file
// has been edited under it.
std::shared_ptr<const VirtualNode> open_parameter_file(TensorSource source, size_t index,
                                                       ParameterFormat format);

}  // namespace ckptfs
