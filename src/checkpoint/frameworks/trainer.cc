// The Trainer of Transformers: folders named checkpoint-100. pretrained.cc has their model's rules.

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kTrainerState = "trainer_state.json";
constexpr std::string_view kTrainerArguments = "training_args.bin";

// Each rank writes its random state after its other files, and may lag behind rank 0.
std::string check_trainer_ranks(const Folder& tag) {
  uint64_t last_rank = 0;
  bool has_rank_files = false;
  for (const auto& [name, entry] : tag.entries()) {
    const auto rank = number_between("rng_state_", name, ".pth");
    has_rank_files |= rank.has_value();
    last_rank = std::max(last_rank, rank.value_or(0));
  }
  if (!has_rank_files) return "";
  if (tag.find(kTrainerArguments)) {
    const auto saved = formats::load_torch_object(*tag.view(kTrainerArguments));
    if (saved.root().field("save_on_each_node").integer() == 1) return "";
    const auto ranks = saved.root().field("distributed_state").field("num_processes").count();
    if (ranks > 0U) last_rank = *ranks - 1;
  }
  for (uint64_t rank = 0; rank <= last_rank; ++rank) {
    const std::string name = fmt::format("rng_state_{}.pth", rank);
    if (!tag.has(name)) return not_reached(name, fmt::format("rank {}", rank));
  }
  return "";
}

std::string check_trainer(const Folder& tag, const Folder* previous) {
  if (tag.has(kTrainerState)) {
    const std::string text = tag.read_text(kTrainerState);
    return parse_python_json(text).is_object() ? check_trainer_ranks(tag)
                                               : why_not_json(kTrainerState, text);
  }
  // Accelerate and plain scripts use this name too, and write no such file.
  if (!number_between("checkpoint-", tag.name()) || tag.has("random_states_0.pkl")) return "";
  const bool follows_other_writer = previous != nullptr && !previous->has(kTrainerState);
  const bool is_trainers =
      tag.has(kTrainerArguments) || (has_model_config(tag) && !follows_other_writer);
  return is_trainers ? not_reached(kTrainerState, "Trainer") : "";
}

// Its final model lies beside its checkpoints, but DeepSpeed's step lies inside one.
bool is_trainer_tag(const Folder& folder) {
  return (folder.has(kTrainerState) && folder.has("latest")) ||
         number_between("checkpoint-", folder.name());
}

// Whether Trainer has finished a checkpoint directly in the folder.
bool is_trainer_run(const Folder& folder) {
  constexpr size_t kMostLookedAt = 3;
  size_t looked_at = 0;
  for (const auto& [name, entry] : folder.entries()) {
    if (!number_between("checkpoint-", name)) continue;
    if (folder.find(join_path(name, kTrainerState))) return true;
    if (++looked_at == kMostLookedAt) break;
  }
  return false;
}

}  // namespace

extern const Framework kTrainer{
    .is_metadata = [](Name name) { return name == kTrainerState; },
    .is_resume_file = [](Name name) { return name == kTrainerState; },
    .is_tag = is_trainer_tag,
    .needs_resume_file = is_trainer_run,
    .has_end_marker = [](const Folder& tag) { return tag.has(kTrainerState); },
    .why_save_did_not_end = check_trainer,
};

}  // namespace ckptfs::checkpoint
