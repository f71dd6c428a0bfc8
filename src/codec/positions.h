#pragma once

// Rising lists of indices: finding them, coding them as gaps, and moving the values they name.

#include "codec/element.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

using Positions = std::span<const uint32_t>;

Scratch<uint32_t> changed_positions(const Change& change);
// Of floats that are not zero, and of a magnitude of at most 2 to the biased `exponent`.
Scratch<uint32_t> small_positions(const Element& element, ByteView values, unsigned exponent);

// A subset of the indices below `universe`.
void write_subset(Positions subset, size_t universe, Proposal& proposal);
Scratch<uint32_t> read_subset(WireReader& in, size_t universe);
// In bytes.
double estimate_subset(Positions subset);

Buffer gather(const Element& element, ByteView values, Positions positions);
void scatter(const Element& element, ByteView gathered, Positions positions, MutableBytes values);

}  // namespace ckptfs::codec
