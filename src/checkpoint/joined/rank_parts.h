#pragma once

#include <unordered_map>

#include "checkpoint/joined/saved_tensors.h"

namespace ckptfs::checkpoint {

// Collects whole tensors from the boxes of them that each rank saved. Not thread-safe.
class RankParts {
 public:
  // `saved` is the tensor as one rank has it: with its whole name and shape, and its own pieces. A
  // piece in a place that is already filled becomes a replica. Throws EINVAL if ranks disagree.
  // `file` names the rank.
  void add(SavedTensor saved, std::string_view file);

  std::vector<SavedTensor> finish() && { return std::move(tensors_); }

 private:
  std::vector<SavedTensor> tensors_;
  std::unordered_map<std::string, size_t> index_by_name_;
};

// A stored tensor as the box at `offsets`. A foreign type counts its last dimension in bytes, which
// no offset does, so that one is refused.
Piece box_piece(const SharedFile& file, const formats::Tensor& stored,
                std::vector<uint64_t> offsets);

}  // namespace ckptfs::checkpoint
