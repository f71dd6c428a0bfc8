#pragma once

#include <array>

#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"

// What a tag holds and what that takes in the store. Stored sizes are those of the tag's own
// blocks, whoever else shares them, without the bases of its deltas.
namespace ckptfs {
struct Manifest;
}

namespace ckptfs::ops {

struct TensorSummary {
  const formats::Tensor* tensor = nullptr;
  Role role = Role::model;
  uint64_t bytes = 0;
  std::optional<uint64_t> stored_bytes;   // missing, like the codings, without a manifest
  std::vector<std::string_view> codings;  // the one that covers the most bytes first
};

struct FileSummary {
  const TagFile* file = nullptr;
  uint64_t bytes = 0;
  std::optional<uint64_t> stored_bytes;
  std::vector<TensorSummary> tensors;  // in the order in which they were saved
};

// Bytes that tensors share, as tied weights do, count once.
struct ByteShare {
  uint64_t tensors = 0;
  uint64_t bytes = 0;
  std::optional<uint64_t> stored_bytes = 0;  // missing if that of any part is
};

// It borrows from its tag.
struct TagSummary {
  std::vector<FileSummary> files;
  std::array<ByteShare, checkpoint::kRoleCount> by_role;  // of the tensors that the filter admits
  ByteShare non_tensor;
  ByteShare total;  // of all files, whatever the filter
};

// Decodes no tensor data. Throws ENOENT for an include pattern that matches nothing.
TagSummary summarize_tag(Tree& tree, const Tag& tag, const NameFilter& filter);

}  // namespace ckptfs::ops
