#pragma once

#include "ops/transfer/comparison.h"

namespace ckptfs::ops {

inline constexpr uint64_t kDefaultRowMemory = 128 * kMiB;

// Makes `into`, whole or not at all: the target's files with the source's values. `comparison` was
// made with `options` and is not incompatible. The rows that it counts as dropped are dropped.
void transfer_tag(Tree& tree, const Comparison& comparison, const ComparisonOptions& options,
                  const std::string& into, uint64_t row_memory);

}  // namespace ckptfs::ops
