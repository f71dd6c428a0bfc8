#pragma once

#include "ops/updates/adapter_config.h"
#include "ops/updates/edit.h"
#include "ops/updates/targets.h"

namespace ckptfs::ops {

// What PEFT's merge_and_unload() does with a saved LoRA or IA3 adapter. Throws for any tensor of
// the adapter that has no place in the base, unless the filter leaves it out. A change to one of
// `tied_copies` is made to all.
std::vector<Edit> adapter_edits(const AdapterConfig& config, const UpdateFile& weights,
                                const Targets& targets, std::span<const TagTensor> tied_copies);

// A parameter of which an adapter holds all values, under its name in the model.
struct SavedParameter {
  std::string name;
  UpdateTensor values;
  bool is_own_copy = false;  // which no other parameter shares
};
std::vector<SavedParameter> saved_parameters(const AdapterConfig& config,
                                             const UpdateFile& weights);

bool hold_same_bits(const UpdateTensor& a, const UpdateTensor& b);

}  // namespace ckptfs::ops
