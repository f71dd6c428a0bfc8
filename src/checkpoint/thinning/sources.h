#pragma once

// Tells the weights in a tag's files from its training state. A mistake would cost weights, so all
// that is not plainly state counts as weights or is left alone. Thread-safe.

#include <span>

#include "checkpoint/joined/joined_tag.h"

namespace ckptfs::checkpoint {

// Files that can only be dropped together: one file, or those of all ranks.
struct TensorSource {
  std::vector<TagFile> files;
  bool is_sharded = false;
  std::string folder;                // of the model, for shards
  std::vector<WholeTensor> weights;  // with averages and buffers, in the types that were trained
  std::vector<WholeTensor> masters;
  bool has_state = false;          // besides the masters
  std::string doubt;               // why it has to stay as it is; the tensors are then unknown
  std::string why_not_rewritable;  // why its weights cannot move to another file
};

// The sources at any depth in a tag, which must be a watched folder.
std::vector<TensorSource> sources_in(const Folder& tag);
// The same for loose files.
std::vector<TensorSource> sources_among(const Folder& folder, std::span<const std::string> names);

}  // namespace ckptfs::checkpoint
