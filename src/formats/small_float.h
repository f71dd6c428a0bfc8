#pragma once

namespace ckptfs::formats {

// The bit fields of a float type narrower than f32.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  // Without infinities, the top exponent holds numbers, and only an all-ones mantissa is NaN.
  bool has_infinity;
};

inline constexpr SmallFloat kHalf{5, 10, true};
inline constexpr SmallFloat kBrainFloat{8, 7, true};
inline constexpr SmallFloat kE4M3{4, 3, false};
inline constexpr SmallFloat kE5M2{5, 2, true};

}  // namespace ckptfs::formats
