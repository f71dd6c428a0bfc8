#pragma once

// Converts stored values to other float types. Thread-safe. All throw EINVAL for DType::bytes.

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::formats {

// Exact for every type but 64-bit integers past 2^53.
void to_doubles(DType type, ByteView values, std::span<double> out);

// For float types only. It rounds once, to nearest with ties to even; going through f32 would round
// twice. What is too large becomes infinity, or NaN in f8_e4m3, which has no infinity.
void from_doubles(DType type, std::span<const double> values, MutableBytes out);

// Converts f16, bf16 or fp8 values to f32. It is exact: signs of zero and NaN payloads are kept.
// `out` takes four bytes for each value. Throws EINVAL for any other type.
void widen_to_f32(DType type, ByteView values, MutableBytes out);

// Between two float types that differ. It rounds once, to nearest.
void convert_floats(DType from, ByteView values, DType to, MutableBytes out);

}  // namespace ckptfs::formats
