#pragma once

// Deltas for bytes of no known type: they may be raw numbers, or text whose parts have moved.

#include "codec/delta.h"

namespace ckptfs::codec {

// Nothing if no delta looks as if it would come in under `size_limit` bytes.
std::optional<Candidate> propose_untyped_delta(ByteView block, ByteView base, double size_limit);

// `block` holds the base on entry.
void apply_patch(WireReader& in, MutableBytes block);
void apply_retyped_delta(WireReader& in, MutableBytes block);

}  // namespace ckptfs::codec
