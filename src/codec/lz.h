#pragma once

// lz4 and zstd, for data that repeats itself.

#include <optional>

#include "codec/proposal.h"

namespace ckptfs::codec {

// One lz4 block, or nothing if it would exceed `size_limit`.
std::optional<Proposal> pack_lz4(ByteView bytes, size_t size_limit);
void unpack_lz4(ByteView packed, MutableBytes bytes);

// One zstd frame as a blob. It may refer to `prefix`, which must not overlap the output.
void write_zstd(ByteView bytes, ByteView prefix, Proposal& proposal);
void read_zstd(WireReader& in, ByteView prefix, MutableBytes bytes);

}  // namespace ckptfs::codec
