#pragma once

#include "store/health.h"
#include "store/upkeep/upkeep.h"

namespace ckptfs {

// See Store::verify() and Store::mend_known_damage().
HealthReport verify_store(Core& core, Upkeep& upkeep, bool repair, const FetchBlock& fetch,
                          const Progress& progress);
std::vector<std::string> mend_known_damage(Core& core, Upkeep& upkeep, const FetchBlock& fetch,
                                           const Heartbeat& heartbeat);

}  // namespace ckptfs
