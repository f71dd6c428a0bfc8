#include "vfs/joined/sorting.h"

#include <algorithm>
#include <set>

namespace ckptfs::joined {
namespace {

using KeyWords = std::initializer_list<std::string_view>;

// Containers are looked for at the top, and one level down as in {"app": {"model": ...}}.
constexpr size_t kContainerDepth = 2;

bool is_any_of(std::string_view text, KeyWords words) {
  return std::ranges::find(words, text) != words.end();
}

bool is_model_key(std::string_view key) {
  return is_any_of(key, {"model", "module", "state_dict", "model_state", "model_state_dict"});
}

bool is_optimizer_key(std::string_view key) {
  return is_any_of(key, {"optimizer", "optimizers", "optim", "opt", "opt_state", "optim_state",
                         "optimizer_state", "optimizer_states", "opt_state_dict",
                         "optim_state_dict", "optimizer_state_dict"});
}

bool is_master_key(std::string_view key) {
  return is_any_of(key, {"master", "masters", "master_weight", "master_weights", "master_params"});
}

bool is_bookkeeping_key(std::string_view key) {
  return key.starts_with("rng_state") || key.ends_with("rng_state") ||
         key.starts_with("random_state") ||
         is_any_of(key, {"rng", "scheduler", "lr_scheduler", "lr_schedulers", "LR_Scheduler",
                         "scaler", "grad_scaler", "callbacks", "loops", "dataloader", "train_state",
                         "hyper_parameters", "training_args", "step", "global_step", "epoch",
                         "iteration", "loss", "best_loss"});
}

bool is_paddle_accumulator(std::string_view name) {
  const KeyWords endings{"moment1_0", "moment2_0", "moment2_max_0", "_pow_acc_0", "velocity_0"};
  return std::ranges::any_of(endings, [&](std::string_view end) { return name.ends_with(end); });
}

// The name without its first `depth` keys.
std::string name_below(const SavedTensor& saved, size_t depth) {
  if (depth == 0) return saved.tensor.name;
  std::string name;
  for (size_t i = depth; i < saved.path.size(); ++i) {
    name += (i > depth ? "." : "") + saved.path[i].text;
  }
  return name;
}

bool strip_front(std::string& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.erase(0, prefix.size());
  return true;
}

struct Placement {
  std::optional<Part> part;  // none if no key says
  size_t depth = 0;          // the keys that lead to its container
};

Placement placement_by_keys(const SavedTensor& saved) {
  const std::vector<formats::Key>& path = saved.path;
  for (size_t i = 0; i < kContainerDepth && i + 1 < path.size(); ++i) {
    if (is_model_key(path[i].text)) return {Part::model, i + 1};
    if (is_master_key(path[i].text)) return {Part::master, i + 1};
    if (!is_optimizer_key(path[i].text)) continue;
    // Lightning keeps a list of optimizers. The first needs no number.
    const bool is_first_listed = i + 2 < path.size() && path[i + 1].text == "0" &&
                                 is_any_of(path[i + 2].text, {"state", "param_groups"});
    return {Part::optimizer, i + (is_first_listed ? 2 : 1)};
  }
  // The state dict of a torch optimizer, saved by itself.
  if (path.size() == 3 && path[0].text == "state" &&
      is_any_of(path[2].text, {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer",
                               "square_avg", "sum"})) {
    return {Part::optimizer, 0};
  }
  return {};
}

// Settles what flattened keys and Paddle's names say, and strips that from the name.
Part part_by_name(std::string& name, Part part) {
  constexpr std::string_view kStaticMaster = "_fp32_master_0";
  if (strip_front(name, "optimizer.") || is_paddle_accumulator(name)) part = Part::optimizer;
  if (strip_front(name, "master_weights.")) return Part::master;
  if (name.ends_with(kStaticMaster)) {
    name.resize(name.size() - kStaticMaster.size());
    return Part::master;
  }
  if (part == Part::optimizer) strip_front(name, "state.");
  return part;
}

// A model's container is dropped from its names only if there is just one, and no name then
// clashes.
bool can_unwrap_model(const std::vector<SavedTensor>& tensors) {
  std::set<std::string> containers;
  std::set<std::string> names;
  for (const SavedTensor& saved : tensors) {
    const Placement place = placement_by_keys(saved);
    if (place.part.value_or(Part::model) != Part::model) continue;
    if (place.part) containers.insert(saved.path[0].text + '/' + saved.path[place.depth - 1].text);
    if (!names.insert(name_below(saved, place.depth)).second) return false;
  }
  return containers.size() == 1;
}

// In a flat state dict, "step" or "scaler" can only be the model's own.
bool is_bookkeeping(const SavedTensor& saved, bool has_containers) {
  if (saved.path.size() < 2) return has_containers && is_bookkeeping_key(saved.tensor.name);
  return has_containers &&
         (is_bookkeeping_key(saved.path[0].text) ||
          (saved.path[0].text == "app" && is_bookkeeping_key(saved.path[1].text)));
}

}  // namespace

std::optional<Part> part_for_file_name(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.'));
  if (is_bookkeeping_key(stem)) return std::nullopt;
  if (is_master_key(stem) || stem.starts_with("master_weights")) return Part::master;
  const bool is_optimizer = name.ends_with(".pdopt") || stem.starts_with("optimizer") ||
                            stem.ends_with("optimizer") ||
                            (is_optimizer_key(stem) && stem != "opt");
  return is_optimizer ? Part::optimizer : Part::model;
}

void sort_into(Checkpoint& checkpoint, std::vector<SavedTensor> tensors, Part usual) {
  const bool unwraps = can_unwrap_model(tensors);
  const bool has_containers = std::ranges::any_of(
      tensors, [](const SavedTensor& saved) { return placement_by_keys(saved).part.has_value(); });
  for (SavedTensor& saved : tensors) {
    const Placement place = placement_by_keys(saved);
    if (!place.part && is_bookkeeping(saved, has_containers)) continue;
    const bool is_model = place.part == Part::model;
    std::string name = name_below(saved, is_model && !unwraps ? 0 : place.depth);
    const Part part = is_model ? usual : part_by_name(name, place.part.value_or(usual));
    saved.tensor.name = std::move(name);
    checkpoint.set(part).tensors.push_back(std::move(saved.tensor));
  }
}

}  // namespace ckptfs::joined
