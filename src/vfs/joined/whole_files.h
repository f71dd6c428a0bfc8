#pragma once

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// A SourceReader for files that hold whole tensors: one model file, or Hugging Face shards, and
// the optimizer's and master weights' files beside them.
std::optional<Checkpoint> read_whole_files(const Folder& folder);

// One such file, or all the shards of an index or of a numbered series.
Checkpoint read_named_file(const Folder& folder, const std::string& name);

}  // namespace ckptfs::joined
