#pragma once

#include "formats/budget.h"
#include "formats/findings.h"

// HDF5, which Keras saves in. Its contiguous datasets of numbers are the tensors, and the groups
// on the way to them are their keys. libhdf5 is not used, since it trusts the files that it reads.
namespace ckptfs::formats {

inline constexpr std::string_view kHdf5Format = "hdf5";
inline constexpr size_t kMaxHdf5Depth = 64;

bool is_hdf5(ByteView head);
void read_hdf5(const ByteSource& file, Findings& findings);
// The same for the bytes [begin, end) of an archive.
void read_hdf5_part(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget,
                    Findings& findings);

}  // namespace ckptfs::formats
