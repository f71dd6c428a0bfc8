#pragma once

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// A SourceReader for files that hold whole tensors: one model file, or Hugging Face shards, and
// the optimizer's and master weights' files beside them.
std::optional<Checkpoint> read_whole_files(const Folder& folder);

// One such file by itself.
Checkpoint read_lone_file(const SharedFile& file);

}  // namespace ckptfs::joined
