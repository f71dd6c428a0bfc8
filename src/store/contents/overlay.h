#pragma once

#include "base/range_set.h"
#include "base/wire.h"

namespace ckptfs {

// What a staged file is made of: the bytes written to its staging file, over the first bytes of
// the version that it edits, over zeros. An edit therefore copies nothing.
struct Overlay {
  uint64_t size = 0;
  uint64_t inherited = 0;  // how much of the parent shows through
  RangeSet written;

  Bytes serialize() const;
  static Overlay parse(ByteView bytes);
  static Overlay read(WireReader& reader);
  bool operator==(const Overlay&) const = default;
};

}  // namespace ckptfs
