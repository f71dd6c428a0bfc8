#pragma once

// Reads packs from the disk, and changes nothing. Thread-safe.

#include "store/core/core.h"
#include "store/packs/pack_parity.h"

namespace ckptfs {

// Runs `read`, and returns what was wrong with the bytes that it met, if anything.
std::optional<std::string> damage_met_by(const std::function<void()>& read);

struct PackCheck {
  enum class Parity : uint8_t { whole, missing, damaged };

  std::optional<std::string> problem;  // with the pack itself
  Parity parity = Parity::missing;
  std::optional<Mending> mending;

  bool needs_nothing() const { return !problem && parity == Parity::whole; }
};

// Checks every checksum, and decodes nothing.
PackCheck check_pack(const StoreFolder& folder, PackId id);
// The sealed packs that have no file in `directory`, which is that of the packs or of their parity.
std::vector<PackId> packs_missing_from(Core& core, const std::string& directory);

}  // namespace ckptfs
