#pragma once

// The blocks that a read or `verify` could not decode. They are only hints: each is decoded again
// before it counts, so a block that has been mended needs no forgetting. Thread-safe.

#include <set>

#include "store/core/core.h"

namespace ckptfs {

// Keeps `blocks`, in place of those kept before, for later openings of the store. Does nothing if
// the store cannot be written.
void keep_suspects(Core& core, const std::set<BlockId>& blocks) noexcept;
// Adds those that reads have met since the store was opened.
void keep_suspects_of_reads(Core& core) noexcept;

// Decodes each again, so that parity mends what it can and the rest is noted as the packs' trouble.
void revisit_suspects(Core& core);
// Whether the file needs a suspect block that neither the packs nor a remote give.
bool needs_suspect_block(Core& core, const Content& content);

}  // namespace ckptfs
