#pragma once

#include <cstdint>

namespace ckptfs::formats {

// Arithmetic on sizes that a file claims. A result stuck at UINT64_MAX fails any bounds check.
inline uint64_t saturating_add(uint64_t a, uint64_t b) {
  uint64_t sum = 0;
  return __builtin_add_overflow(a, b, &sum) ? UINT64_MAX : sum;
}

inline uint64_t saturating_multiply(uint64_t a, uint64_t b) {
  uint64_t product = 0;
  return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

}  // namespace ckptfs::formats
