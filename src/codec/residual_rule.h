#pragma once

// How the difference between a value and its base is cut into a symbol and raw low bits. All
// arithmetic is on bit patterns and wraps around, so it is exact whatever the values mean.

#include "codec/bits.h"
#include "codec/element.h"

namespace ckptfs::codec {

inline constexpr uint8_t kEscape = 0;     // the value is stored whole, elsewhere
inline constexpr uint8_t kNoStep = 64;    // symbols 1 to 127 stand for steps -63 to 63
inline constexpr uint8_t kFlipped = 128;  // added to a symbol when the sign changes
inline constexpr int kLargestScale = 4095;

struct Residual {
  uint8_t symbol;
  unsigned shift;  // the number of low bits
  uint64_t low_bits;
};

struct ResidualRule {
  Element element;
  // A step of one size is twice as many ulps for each binade that the base is smaller.
  bool follows_exponent = false;
  int scale = 0;
  int max_shift = 0;
  unsigned zero_bits = 0;  // that every difference ends in

  // What the vector kernels can cut from a 128-bit window.
  static int shift_limit(unsigned width) {
    return width == 1 ? 7 : width == 2 ? 9 : width == 4 ? 25 : 56;
  }

  uint64_t exponent_mask() const { return follows_exponent ? element.exponent_mask : 0; }
  int exponent(uint64_t base) const {
    return static_cast<int>((base >> element.mantissa_bits) & exponent_mask());
  }

  unsigned shift(uint64_t base) const {
    // Zeros tend to stay zero, and then need no low bits.
    if ((base & ~element.sign_mask) == 0) return 0;
    return static_cast<unsigned>(std::min(std::max(scale - exponent(base), 0), max_shift));
  }

  int64_t wrapped(uint64_t value) const {
    const unsigned spare = 64 - element.bits();
    return static_cast<int64_t>(value << spare) >> spare;
  }

  // Of magnitudes, for floats: they are ordered as their bit patterns are.
  int64_t difference(uint64_t value, uint64_t base) const {
    return wrapped((value & ~element.sign_mask) - (base & ~element.sign_mask));
  }

  Residual subtract(uint64_t value, uint64_t base) const {
    const unsigned bits = shift(base);
    const int64_t whole = difference(value, base);
    const int64_t rounded = wrapped((whole >> zero_bits) + (uint64_t{1} << bits >> 1));
    const uint64_t symbol = static_cast<uint64_t>(rounded >> bits) + kNoStep;
    const bool fits = symbol - 1 < kFlipped - 1 && (whole & low_mask(zero_bits)) == 0;
    const unsigned flip = ((value ^ base) & element.sign_mask) != 0 ? kFlipped : 0;
    return {fits ? static_cast<uint8_t>(symbol | flip) : kEscape, bits, rounded & low_mask(bits)};
  }

  // Only the element's own bits of the result count.
  uint64_t add(uint64_t base, const Residual& residual) const {
    const uint64_t step = uint64_t{residual.symbol} % kFlipped - kNoStep;
    const uint64_t whole =
        (step << residual.shift) + residual.low_bits - (uint64_t{1} << residual.shift >> 1);
    return (base + (whole << zero_bits)) ^ (residual.symbol >= kFlipped ? element.sign_mask : 0);
  }
};

}  // namespace ckptfs::codec
