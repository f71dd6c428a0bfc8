#pragma once

#include "formats/layout.h"

namespace ckptfs::formats {

// Fills `out` with a tensor's elements in row-major order and their stored type, from element
// number `first` on. Whatever the strides, it reads only inside the tensor's span and takes at most
// 1 MiB of memory; for a strided tensor, larger requests cost less per element. Throws EINVAL
// unless `out` is a whole number of elements that the tensor has. Thread-safe.
void read_elements(const ByteSource& file, const Tensor& tensor, uint64_t first, MutableBytes out);

// The same values as doubles.
void read_doubles(const ByteSource& file, const Tensor& tensor, uint64_t first,
                  std::span<double> out);

}  // namespace ckptfs::formats
