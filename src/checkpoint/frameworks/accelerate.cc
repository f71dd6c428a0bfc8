// Accelerate's save_state(): the model, the optimizer, and last each rank's random state.

#include <fmt/core.h>
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kFirstRandomStates = "random_states_0.pkl";

std::string check_accelerate(const Folder& tag, const Folder* previous) {
  uint64_t ranks = 0;
  for (const auto& [name, entry] : tag.entries()) {
    if (number_between("random_states_", name, ".pkl")) ++ranks;
  }
  if (previous != nullptr && !previous->has(kFirstRandomStates) && ranks == 0) return "";
  // Trainer and save_pretrained() write some of the same names, but add a configuration.
  const bool has_own_names = (tag.has("model.safetensors") && tag.has("optimizer.bin")) ||
                             tag.has("pytorch_model_fsdp_0") || tag.has("pytorch_model_fsdp.bin");
  // What it names by itself when it is told to.
  const bool has_own_path = number_between("checkpoint_", tag.name()) &&
                            tag.path().ends_with(fmt::format("checkpoints/{}", tag.name())) &&
                            tag.has("model.safetensors");
  const bool is_others =
      has_model_config(tag) || tag.has("training_args.bin") || tag.has("trainer_state.json");
  if ((has_own_names || has_own_path) && !is_others && ranks == 0) ranks = 1;
  for (uint64_t rank = 0; rank < ranks; ++rank) {
    const std::string name = fmt::format("random_states_{}.pkl", rank);
    if (!tag.has(name)) return not_reached(name, "Accelerate");
  }
  return "";
}

}  // namespace

extern const Framework kAccelerate{.why_save_did_not_end = check_accelerate};

}  // namespace ckptfs::checkpoint
