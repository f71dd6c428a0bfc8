#pragma once

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::formats {

// `type` itself, or f32 for the narrow floats that NumPy lacks.
DType npy_type_for(DType type);

// All of a .npy file but its row-major values, which start at a multiple of 64 bytes. Throws EINVAL
// for a type that NumPy lacks.
Bytes npy_header(DType type, std::span<const uint64_t> shape);

}  // namespace ckptfs::formats
