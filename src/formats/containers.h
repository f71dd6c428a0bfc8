#pragma once

#include "formats/findings.h"

namespace ckptfs::formats {

// Readers for the two containers that several frameworks use. Each sets the exact format.

// "torch", "torch-dcp" (several torch archives back to back), "npz", or else "zip".
void read_zip(const ByteSource& file, Findings& findings);
// "paddle", or else "pickle".
void read_pickle(const ByteSource& file, Findings& findings);

}  // namespace ckptfs::formats
