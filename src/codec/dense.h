#pragma once

// Values that need no base: one stream for each byte plane.

#include "codec/draft.h"
#include "codec/element.h"

namespace ckptfs::codec {

Draft draft_dense(const Element& element, ByteView values);
void read_dense(const Element& element, WireReader& in, MutableBytes values);
// In bytes, from a sample.
double estimate_dense(const Element& element, ByteView values);

}  // namespace ckptfs::codec
