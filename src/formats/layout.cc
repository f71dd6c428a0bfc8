#include "formats/layout.h"

#include "formats/saturating.h"

namespace ckptfs::formats {

uint64_t elements_in(std::span<const uint64_t> shape) {
  uint64_t count = 1;
  for (const uint64_t extent : shape) count = saturating_multiply(count, extent);
  return count;
}

uint64_t Tensor::span() const {
  uint64_t covered = elements();
  if (covered != 0 && !strides.empty()) {
    covered = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      covered = saturating_add(covered, saturating_multiply(shape[axis] - 1, strides[axis]));
    }
  }
  return saturating_multiply(covered, size_of(dtype));
}

}  // namespace ckptfs::formats
