#pragma once

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// A SourceReader for torch.distributed.checkpoint and Paddle's distributed checkpoints, in the
// folder itself or in subfolders for the model, the optimizer and the master weights.
std::optional<Checkpoint> read_distributed(const Folder& folder);

}  // namespace ckptfs::joined
