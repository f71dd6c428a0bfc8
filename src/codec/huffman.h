#pragma once

// A Huffman coder whose decoder yields up to six symbols for each table look-up. It serves long
// streams, where speed matters most.

#include "codec/histogram.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

// The code length of each symbol. Two or more symbols must occur.
Levels huffman_lengths(const Histogram& counts);

// The bits that the counted symbols take.
double huffman_bits(const Histogram& counts, const Levels& lengths);

void write_huffman(ByteView symbols, const Levels& lengths, WireWriter& out);
void read_huffman(WireReader& in, MutableBytes symbols);

}  // namespace ckptfs::codec
