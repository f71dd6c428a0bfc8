#pragma once

// Files in which each rank saved its own DTensors or ShardedTensors with torch.save.

#include "checkpoint/joined/saved_tensors.h"

namespace ckptfs::checkpoint {

// The whole tensors of the files of all ranks. Tensors of neither kind are taken to be the same on
// each rank. Throws if a part is not as its placement says.
std::vector<SavedTensor> join_dtensors(std::span<const SharedFile> files);

// Whether it is no weight, but the list of ranks that a DTensor's mesh keeps.
bool is_part_of_mesh(const formats::Tensor& stored);

}  // namespace ckptfs::checkpoint
