#pragma once

#include "ops/transfer/comparison.h"

namespace ckptfs::ops {

inline constexpr uint64_t kDefaultRowMemory = 128 * kMiB;

struct TransferOptions {
  std::string into;
  bool allows_drop = false;  // of the ids that find no row
  uint64_t row_memory = kDefaultRowMemory;
};

// Makes the new tag, whole or not at all: the target's files with the source's values. `comparison`
// was made with `options`. Returns false, with nothing written, if the two are incompatible or ids
// would be dropped without leave.
[[nodiscard]] bool transfer_tag(Tree& tree, const Comparison& comparison,
                                const ComparisonOptions& options, const TransferOptions& transfer);

}  // namespace ckptfs::ops
