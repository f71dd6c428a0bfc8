#pragma once

// Where the elements of a whole tensor lie, and their values. Thread-safe.

#include <functional>

#include "checkpoint/joined/joined_tag.h"

namespace ckptfs::checkpoint {

// Elements that follow one another both in the whole tensor and in a piece's stored tensor.
struct Stretch {
  uint64_t whole_first = 0;
  uint64_t stored_first = 0;
  uint64_t count = 0;
};

// The type of a piece's values in a tensor of type `whole`. NumPy's uint16 stands for bf16.
DType value_type_of(const Piece& piece, DType whole);

// The elements of the piece's stored tensor that lie in the range `elements` of the whole tensor.
Range stored_range_of(const WholeTensor& tensor, const Piece& piece, Range elements);

// Visits, in order, the stretches of `piece` that lie in the range `elements` of the whole tensor.
// Each one's stored elements follow those of the one before.
void for_each_stretch(const WholeTensor& tensor, const Piece& piece, Range elements,
                      const std::function<void(const Stretch&)>& visit);

// Fills `out` with row-major elements of type `tensor.dtype`, from element number `first` on. It
// takes about as much memory again. Throws ESTALE if a file has been edited since it was joined.
void read_elements(const WholeTensor& tensor, uint64_t first, MutableBytes out);

// Tensor number `index` of one version of a file.
struct TensorVersion {
  std::shared_ptr<const formats::Layout> layout;
  uint64_t identity = 0;
  size_t index = 0;

  bool operator==(const TensorVersion&) const = default;
};

// Adds the range `bytes` of a strided tensor's row-major values to `slices`. Any part of a
// transposed tensor needs all of its blocks, so `gather` is asked for windows much larger than a
// request. All readers share a few of those, which bounds their memory.
void read_in_windows(const TensorVersion& tensor, Range bytes,
                     const std::function<Buffer(Range)>& gather, Slices& slices);

}  // namespace ckptfs::checkpoint
