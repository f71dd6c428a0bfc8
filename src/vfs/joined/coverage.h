#pragma once

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// Drops empty pieces. Throws EINVAL, naming the tensor, unless the others lie in bounds, are of a
// type that suits it, and hold each of its elements exactly once. Reads no tensor data.
void check_coverage(Tensor& tensor);

}  // namespace ckptfs::joined
