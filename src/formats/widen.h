#pragma once

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::formats {

// Converts f16, bf16 or fp8 values to f32. It is exact: signs of zero and NaN payloads are kept.
// `out` takes four bytes for each value. Throws EINVAL for any other type.
void widen_to_f32(DType type, ByteView values, MutableBytes out);

}  // namespace ckptfs::formats
