#pragma once

// Values that need no base: one stream for each byte plane.

#include "codec/element.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

Proposal propose_dense(const Element& element, ByteView values);
void read_dense(const Element& element, WireReader& in, MutableBytes values);
// In bytes, from a sample.
double estimate_dense(const Element& element, ByteView values);

}  // namespace ckptfs::codec
