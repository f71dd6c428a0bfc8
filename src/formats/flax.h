#pragma once

#include "formats/findings.h"

namespace ckptfs::formats {

inline constexpr size_t kMaxFlaxDepth = 64;
inline constexpr uint64_t kMaxFlaxValues = 10'000'000;

// What flax.serialization writes: a msgpack map with arrays as extension values. Flax cuts an array
// of over 1 GiB into flat pieces that lie apart; each is a tensor, named NAME.chunks.N.
//
// msgpack has no signature. The head must be sound as far as it goes, and show an array or enough
// readable keys to rule out chance.
bool is_flax(ByteView head);
void read_flax(const ByteSource& file, Findings& findings);

}  // namespace ckptfs::formats
