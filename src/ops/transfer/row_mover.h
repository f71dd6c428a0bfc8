#pragma once

#include "ops/transfer/side.h"

namespace ckptfs::ops {

// Two tensors whose rows are equally long, and of one type or both floats.
struct RowMove {
  const joined::Tensor& source;
  const joined::Tensor& target;
  std::span<const uint32_t> new_rows;  // for each row of the source, or kNoRow
  // The byte that fills the rows that get none. Without it, they keep the target's values.
  std::optional<uint8_t> filler;
};

// Writes all rows of the target, in order, and reads each block once. It holds about `memory` bytes
// of rows; more than that pass through a nameless file in the store's folder.
void move_rows(Tree& tree, const RowMove& move, uint64_t memory, SideWriter& writer,
               const Progress& progress);

}  // namespace ckptfs::ops
