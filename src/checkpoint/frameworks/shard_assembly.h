#pragma once

#include "checkpoint/joined/saved_tensors.h"

namespace ckptfs::checkpoint {

struct AssembledShards {
  std::string source;
  std::vector<SavedTensor> tensors;
};

// Finds each chunk that the metadata files of torch or Paddle name. Throws if one is not where
// they say, or not as they say, or if they disagree with one another.
AssembledShards assemble_shards(const Folder& folder, std::span<const std::string> metadata_files);

}  // namespace ckptfs::checkpoint
