#pragma once

// A tabled asymmetric numeral system. It spends fractions of a bit and its table is quick to make,
// so it serves skewed streams and short ones.

#include "codec/histogram.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

// Two or more symbols must occur.
void write_ans(ByteView symbols, const Histogram& counts, Proposal& proposal);
void read_ans(WireReader& in, MutableBytes symbols);

}  // namespace ckptfs::codec
