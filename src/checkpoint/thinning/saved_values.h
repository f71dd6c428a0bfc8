#pragma once

// What a file holds besides its tensors. Thread-safe.

#include "checkpoint/folder.h"

namespace ckptfs::checkpoint {

// Whether torch.save put data in its pickle that is neither a tensor nor a plain value.
bool holds_pickled_arrays(const TagFile& file);

// Metadata for the safetensors file that takes its weights. For torch.save, that is "saved_values":
// the numbers, texts, lists and dicts as JSON, such as the step and the hyperparameters. Throws
// EFBIG if they are too many.
std::map<std::string, std::string> metadata_to_keep(const TagFile& file);

}  // namespace ckptfs::checkpoint
