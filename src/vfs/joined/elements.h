#pragma once

// Where the elements of a whole tensor lie, and their values. Thread-safe.

#include <functional>

#include "vfs/joined/checkpoint.h"

namespace ckptfs::joined {

// Elements that follow one another both in the whole tensor and in a piece's stored tensor.
struct Stretch {
  uint64_t whole_first = 0;
  uint64_t stored_first = 0;
  uint64_t count = 0;
};

// Rounds once, to nearest. The two types differ.
void convert_floats(DType from, ByteView values, DType to, MutableBytes out);

// The type of a piece's values in a tensor of type `whole`. NumPy's uint16 stands for bf16.
DType value_type_of(const Piece& piece, DType whole);

// The elements of the piece's stored tensor that lie in the range `elements` of the whole tensor.
Range stored_range_of(const Tensor& tensor, const Piece& piece, Range elements);

// Visits, in order, the stretches of `piece` that lie in the range `elements` of the whole tensor.
// Each one's stored elements follow those of the one before.
void for_each_stretch(const Tensor& tensor, const Piece& piece, Range elements,
                      const std::function<void(const Stretch&)>& visit);

// Fills `out` with row-major elements of type `tensor.dtype`, from element number `first` on. It
// takes about as much memory again. Throws ESTALE if a file has been edited since it was joined.
void read_elements(const Tensor& tensor, uint64_t first, MutableBytes out);

}  // namespace ckptfs::joined
