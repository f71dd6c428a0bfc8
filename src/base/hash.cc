#include "base/hash.h"

#include <xxhash.h>

// Some builds of xxHash carry a version that picks the CPU's widest instructions at run time.
extern "C" [[gnu::weak]] XXH64_hash_t XXH3_64bits_withSeed_dispatch(  // NOLINT
    const void* input, size_t length, XXH64_hash_t seed);

namespace ckptfs {

uint64_t hash64(ByteView bytes, uint64_t seed) {
  static const auto hash = [] {
    if (XXH3_64bits_withSeed_dispatch == nullptr) return &XXH3_64bits_withSeed;
    // The dispatcher sets itself up without a lock on its first long input.
    const Bytes warm_up(kKiB);
    XXH3_64bits_withSeed_dispatch(warm_up.data(), warm_up.size(), 1);
    return &XXH3_64bits_withSeed_dispatch;
  }();
  return hash(bytes.data(), bytes.size(), seed);
}

}  // namespace ckptfs
