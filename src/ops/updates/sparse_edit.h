#pragma once

#include "formats/sparse_entries.h"
#include "ops/updates/edit.h"
#include "ops/updates/update_files.h"

namespace ckptfs::ops {

// Entries in any order, which can be gone through more than once.
struct SparseEntries {
  DType dtype = DType::bytes;
  // Every position must lie inside the target.
  std::function<void(const formats::EntryVisitor&)> scan;
};

// An entry for each of the array's elements.
SparseEntries every_element_of(const UpdateTensor& values);

inline constexpr uint64_t kMostHeldEntries = uint64_t{1} << 22;  // 16 bytes each

// Writes whole chunks, and only those that have entries. Where a position repeats, `set` keeps the
// last value and `add` the sum, rounded once. Entries that are out of order cost one more scan for
// each `most_held` of them. Throws EINVAL if the values' type does not suit the target.
Edit sparse_edit(const TagTensor& target, SparseEntries entries, SparseMode mode,
                 uint64_t most_held = kMostHeldEntries);

}  // namespace ckptfs::ops
