#pragma once

#include "checkpoint/folder.h"

namespace ckptfs::checkpoint {

// What a file holds besides tensors, as metadata for the safetensors file that takes its weights.
// For torch.save, that is "saved_values": the numbers, texts, lists and dicts as JSON, such as the
// step and the hyperparameters. Thread-safe.
std::map<std::string, std::string> metadata_to_keep(const TagFile& file);

}  // namespace ckptfs::checkpoint
