#pragma once

#include <string>

#include "trainer/sparsified_sgd.h"

namespace ckptfs::trainer {

// Writes FOLDER/model.safetensors, making missing folders.
void save_model(const std::string& folder, const State& state);
// Writes FOLDER/optimizer.safetensors, which holds the rest of what a run needs to go on.
void save_optimizer(const std::string& folder, const Settings& settings, const State& state);

// Reads both files. Throws EINVAL when they were saved under other settings.
State load_checkpoint(const std::string& folder, const Settings& settings);

}  // namespace ckptfs::trainer
