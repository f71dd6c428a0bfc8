#pragma once

// Finds a tag's whole tensors, which elements.h reads. A set with a hole or an overlap comes back
// empty, with a problem. Thread-safe.

#include "checkpoint/joined/joined_tag.h"
#include "checkpoint/tag.h"

namespace ckptfs::checkpoint {

// The checkpoint in the subfolder that `latest` files lead to, or else in `folder`, if there is
// one. Throws if there is one that cannot be joined.
std::optional<JoinedTag> join_folder(const Folder& folder);

// The folder's own checkpoint, if its tensors are divided among ranks.
std::optional<JoinedTag> join_shards(const Folder& folder);

// Throws EINVAL unless the tensors have distinct names, and pieces that make up each of them.
void require_joinable(std::vector<WholeTensor>& tensors);

// As join_folder() for a tag or a loose file, but throws ENOENT if it holds none. An index, or one
// of a numbered series, stands for all shards. Errors start with `path`.
JoinedTag join_tag(Tree& tree, const std::string& path);

// A tag whose files are the views model.safetensors, master.safetensors and optimizer.safetensors,
// as far as the checkpoint has them. Throws if the model has a problem. The others are then left
// out, and `warn` is told why.
Tag open_joined_tag(Tree& tree, const std::string& path,
                    const std::function<void(const std::string&)>& warn);

}  // namespace ckptfs::checkpoint
