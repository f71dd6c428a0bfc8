#pragma once

// Stored values as doubles, and back. Thread-safe. Both throw EINVAL for DType::bytes.

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::formats {

// Exact for every type but 64-bit integers past 2^53.
void to_doubles(DType type, ByteView values, std::span<double> out);

// For float types only. It rounds once, to nearest with ties to even; going through f32 would round
// twice. What is too large becomes infinity, or NaN in f8_e4m3, which has no infinity.
void from_doubles(DType type, std::span<const double> values, MutableBytes out);

}  // namespace ckptfs::formats
