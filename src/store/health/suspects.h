#pragma once

// The blocks that a read or `verify` could not decode. They are only hints: each is decoded again
// before it counts, so a block that has been mended needs no forgetting. Thread-safe.

#include <set>

#include "store/core.h"

namespace ckptfs {

// Keeps `blocks`, in place of those kept before, for later openings of the store. Does nothing if
// the store cannot be written.
void keep_suspects(Core& core, const std::set<BlockId>& blocks) noexcept;
// Adds those that reads have met since the store was opened.
void keep_suspects_of_reads(Core& core) noexcept;

// Whether the file needs a suspect block that still cannot be decoded.
bool has_known_damage(Core& core, const Content& content);

}  // namespace ckptfs
