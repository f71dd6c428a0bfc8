#pragma once

#include "ops/updates/adapter_config.h"
#include "ops/updates/edit.h"
#include "ops/updates/targets.h"

namespace ckptfs::ops {

// What PEFT's merge_and_unload() does with a saved LoRA or IA3 adapter. Throws for any tensor of
// the adapter that has no place in the base, unless the filter leaves it out.
std::vector<Edit> adapter_edits(const AdapterConfig& config, const UpdateFile& weights,
                                const Targets& targets);

}  // namespace ckptfs::ops
