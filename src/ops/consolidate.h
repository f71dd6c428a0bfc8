#pragma once

#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"
#include "vfs/tree.h"

namespace ckptfs::ops {

struct ConsolidateOptions {
  Role part = Role::model;
  std::optional<DType> dtype;  // for floats of 16 bits or more
  // Of tensor data. A tensor is never split, so a larger one gets a shard to itself.
  uint64_t max_shard_bytes = UINT64_MAX;
  NameFilter filter;
  Progress progress;
};

struct ConsolidateReport {
  std::string source;
  uint64_t tensors = 0;
  uint64_t bytes = 0;              // of the safetensors files
  std::vector<std::string> files;  // in the same terms as `out`
  std::vector<std::string> remarks;
};

// Writes a tag's whole tensors in bounded memory, whole or not at all, and overwrites nothing.
// `out` is on the machine if absolute, and else in the tree. If it ends in .safetensors it is the
// file, or lends its name to the shards and their index. Otherwise it is a folder, which also gets
// the model's configuration and tokenizer.
ConsolidateReport consolidate(Tree& tree, const std::string& tag, const std::string& out,
                              const ConsolidateOptions& options);

}  // namespace ckptfs::ops
