#pragma once

// A matrix that needs no base, whose magnitudes are about a row's factor times a column's, as in
// Adam's moments. Adding the bit patterns of floats roughly multiplies them, signs included, so the
// prediction takes whole numbers only. Thread-safe.

#include "codec/element.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

// The bytes saved over propose_dense(), judged by a sample; 0 unless that is worth the slower
// decode.
double estimate_factored_saving(const Element& element, ByteView values, const Rows& rows);
// Only for values that are estimated to save something.
Proposal propose_factored(const Element& element, ByteView values, const Rows& rows);
void read_factored(const Element& element, WireReader& in, MutableBytes values);

}  // namespace ckptfs::codec
