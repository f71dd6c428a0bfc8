#pragma once

// Reading files that may be damaged. Thread-safe.

#include "base/range_set.h"
#include "vfs/tree.h"

namespace ckptfs::ops {

// Reads `range` piece by piece. What cannot be read is added to `lost` and comes back as zeros.
Slices read_around_damage(const FileView& file, Range range, RangeSet& lost);

// The tensors with bytes in `lost`; none if the table of tensors is lost too.
std::vector<std::string> tensors_within(const FileView& file, const RangeSet& lost);

// Reads every file at or below `path`, wherever its bytes are. It counts no blocks.
HealthReport check_files(Tree& tree, const std::string& path, const Progress& progress);

}  // namespace ckptfs::ops
