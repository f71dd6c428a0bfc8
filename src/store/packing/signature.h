#pragma once

#include <array>

#include "formats/layout.h"

namespace ckptfs {

// What a region is matched by: its name, type and row length, but not its number of rows. The
// first key has the whole name; later ones drop a prefix such as "module." or "_orig_mod.", and
// are 0 where that is not possible or would leave two regions alike.
using RegionKeys = std::array<uint32_t, 3>;
std::vector<RegionKeys> keys_of(const std::vector<formats::Region>& regions);

// What the index keeps of a file so that later saves can find it.
struct Signature {
  // Equal for files that hold the same tensors, or that hold none and are of a like size.
  uint64_t family = 0;
  uint64_t name_key = 0;  // of the file's name without its folder
  Bytes sketch;           // a few values, taken at the same places throughout a family
};

Signature signature_of(const ByteSource& file, const std::vector<formats::Region>& regions,
                       const std::vector<RegionKeys>& keys, std::string_view path);

// Grows with the training steps between two files of one family.
uint64_t sketch_distance(ByteView a, ByteView b);

}  // namespace ckptfs
