#pragma once

#include <functional>

#include "ops/tensors/tag.h"
#include "vfs/joined/checkpoint.h"

namespace ckptfs::ops {

// The whole tensors of a tag or a loose file; vfs/joined/elements.h reads them. The path of each
// piece's file is that of its TagFile in open_tag(tree, path). Errors start with `path`.
joined::Checkpoint join_tag(Tree& tree, const std::string& path);

// A tag whose files are the views model.safetensors, master.safetensors and optimizer.safetensors,
// as far as the checkpoint has them. Throws if the model has a problem. The others are then left
// out, and `warn` is told why.
Tag open_joined_tag(Tree& tree, const std::string& path,
                    const std::function<void(const std::string&)>& warn);

}  // namespace ckptfs::ops
