#pragma once

#include "base/range_set.h"
#include "vfs/tree.h"

namespace ckptfs::ops {

// Brings the CRC-32 of each zip entry that overlaps `changed` up to date. `original` is the file
// before those bytes were changed, and may hold several archives. Does nothing for other formats.
void update_zip_checksums(const FileView& original, const RangeSet& changed, Handle& edited,
                          const Progress& progress);

}  // namespace ckptfs::ops
