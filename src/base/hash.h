#pragma once

#include "base/bytes.h"

namespace ckptfs {

// XXH3-64. It detects damage and finds likely duplicates; it is no defence against forgery.
uint64_t hash64(ByteView bytes, uint64_t seed = 0);

inline uint64_t hash64(std::string_view text, uint64_t seed = 0) {
  return hash64(bytes_of(text), seed);
}

}  // namespace ckptfs
