#pragma once

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// A SourceReader for a DeepSpeed tag. With ZeRO, the model's floats are all given in fp32.
std::optional<Checkpoint> read_deepspeed(const Folder& folder);

}  // namespace ckptfs::joined
