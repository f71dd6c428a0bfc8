#pragma once

// The loops that touch every element. Those in `kernels` run on the best vector unit at hand;
// those in `plain` define what they must do, and finish what does not fill a vector.

#include <array>

#include "codec/residual_rule.h"

namespace ckptfs::codec {

// Plane i holds byte i of every value. A float's top 16 bits are first rotated left by one, which
// moves the sign out of the exponent's byte.
using Planes = std::array<uint8_t*, 8>;
using ConstPlanes = std::array<const uint8_t*, 8>;

// One entry in each for every value.
struct ResidualArrays {
  uint8_t* symbols;
  uint8_t* shifts;
  uint8_t* low_bits;  // as wide as the values
};

// Bitmaps have one bit for each value, in whole words. A value is small if its magnitude's bit
// pattern is in [1, limit].
namespace kernels {
void split_planes(const Element& element, ByteView values, const Planes& planes);
void join_planes(const Element& element, const ConstPlanes& planes, MutableBytes values);
void mark_changed(const Change& change, uint64_t* bitmap);
void mark_small(const Element& element, ByteView values, uint64_t limit, uint64_t* bitmap);
void subtract(const ResidualRule& rule, ByteView values, ByteView base, const ResidualArrays& out);
// Turns bases into values in place. Those with an escape symbol come out wrong.
void add(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits,
         MutableBytes values);
}  // namespace kernels

// Each starts at element `first`, which for a bitmap is a multiple of 64.
namespace plain {
void split_planes(const Element& element, ByteView values, const Planes& planes, size_t first);
void join_planes(const Element& element, const ConstPlanes& planes, MutableBytes values,
                 size_t first);
void mark_changed(const Change& change, uint64_t* bitmap, size_t first);
void mark_small(const Element& element, ByteView values, uint64_t limit, uint64_t* bitmap,
                size_t first);
void subtract(const ResidualRule& rule, ByteView values, ByteView base, const ResidualArrays& out,
              size_t first);
void add(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits, MutableBytes values,
         size_t first);
}  // namespace plain

}  // namespace ckptfs::codec
