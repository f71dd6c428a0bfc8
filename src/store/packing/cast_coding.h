#pragma once

#include "store/packing/cast_finder.h"
#include "store/packs/block_writer.h"

namespace ckptfs {

// Of files that are still staged, but whose f32 blocks are published.
using PendingManifests = std::map<ContentId, std::shared_ptr<const Manifest>>;

// Codes a block as the cast that `match` points to, if its masters are in the store, sound, and
// make it much smaller than `size_to_beat`. Thread-safe.
std::optional<CodedBlock> code_as_cast(Core& core, DType dtype, ByteView block,
                                       const CastMatch& match, size_t size_to_beat,
                                       const PendingManifests& pending);

// Recodes those blocks of a packed file that have turned out to be casts.
void recode_as_casts(Core& core, const Content& target, const CastMatches& matches,
                     const Heartbeat& heartbeat);

}  // namespace ckptfs
