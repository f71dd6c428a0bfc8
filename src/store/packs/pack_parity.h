#pragma once

// The parity file that each pack has. Thread-safe, but for one writer of a pack's parity at a time.

#include <optional>

#include "base/parity.h"
#include "store/blocks/block.h"
#include "store/core/folder.h"

namespace ckptfs {

// Makes it durable.
void write_pack_parity(const StoreFolder& folder, PackId id, const ByteSource& pack);
// Nothing if the pack has no parity that can be used.
std::optional<Mending> plan_mending(const StoreFolder& folder, PackId id, const ByteSource& pack);
// Writes the mended sectors into the pack, durably. A disk moves a bad sector when it is written.
void write_back(const StoreFolder& folder, PackId id, const Mending& mending);

}  // namespace ckptfs
