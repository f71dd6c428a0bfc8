#include "checkpoint/joined/saved_tensors.h"

#include <algorithm>
#include <set>

#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::checkpoint {
namespace {

using KeyWords = std::initializer_list<std::string_view>;

// Containers are looked for at the top, and one level down as in {"app": {"model": ...}}.
constexpr size_t kContainerDepth = 2;

bool is_optimizer_key(std::string_view key) {
  return is_one_of(key,
                   {"optimizer", "optimizers", "optim", "opt", "opt_state", "optim_state",
                    "optimizer_state", "optimizer_states", "opt_state_dict", "optim_state_dict",
                    "optimizer_state_dict", "optimizer_0", "optimizer_weights"});
}

bool is_master_key(std::string_view key) {
  return is_one_of(key, {"master", "masters", "master_weight", "master_weights", "master_params"});
}

bool is_bookkeeping_key(std::string_view key) {
  return key.starts_with("rng_state") || key.ends_with("rng_state") ||
         key.starts_with("random_state") || key.ends_with("_rng") || key.ends_with("_rng_states") ||
         // Lightning's WeightAveraging puts the average in state_dict, and these beside it.
         is_one_of(key, {"current_model_state", "averaging_state"}) ||
         is_one_of(key, {"rng", "scheduler", "lr_scheduler", "lr_schedulers", "LR_Scheduler",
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
  return name_of_keys(std::span(saved.path).subspan(depth));
}

bool strip_front(std::string& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.erase(0, prefix.size());
  return true;
}

struct Placement {
  std::optional<Role> role;  // none if no key says
  size_t depth = 0;          // the keys that lead to its container
};

Placement placement_by_keys(const SavedTensor& saved) {
  const std::vector<formats::Key>& path = saved.path;
  for (size_t i = 0; i < kContainerDepth && i + 1 < path.size(); ++i) {
    if (is_model_key(path[i].text)) return {Role::model, i + 1};
    if (is_master_key(path[i].text)) return {Role::master, i + 1};
    // Further optimizers keep their key, or their names would clash with those of the first.
    if (number_between("optimizer_", path[i].text) > 0U) return {Role::optimizer, i};
    if (!is_optimizer_key(path[i].text)) continue;
    // Lightning keeps a list of optimizers. The first needs no number.
    const bool is_first_listed = i + 2 < path.size() && path[i + 1].text == "0" &&
                                 is_one_of(path[i + 2].text, {"state", "param_groups"});
    return {Role::optimizer, i + (is_first_listed ? 2 : 1)};
  }
  // The state dict of a torch optimizer, saved by itself or under a key of its owner's choice.
  if (path.size() >= 3 && path.end()[-3].text == "state" &&
      (path.end()[-2].kind == formats::Key::Kind::integer ||
       is_one_of(path.back().text, {"step", "exp_avg", "exp_avg_sq", "max_exp_avg_sq",
                                    "momentum_buffer", "square_avg", "sum"}))) {
    return {Role::optimizer, 0};
  }
  return {};
}

// Settles what flattened keys and Paddle's names say, and strips that from the name.
Role role_by_name(std::string& name, Role role) {
  constexpr std::string_view kStaticMaster = "_fp32_master_0";
  if (strip_front(name, "optimizer.") || strip_front(name, "optimizer_0.") ||
      number_between("optimizer_", name.substr(0, name.find('.'))) || is_paddle_accumulator(name)) {
    role = Role::optimizer;
  }
  if (strip_front(name, "master_weights.")) return Role::master;
  if (name.ends_with(kStaticMaster)) {
    name.resize(name.size() - kStaticMaster.size());
    return Role::master;
  }
  if (role == Role::optimizer) strip_front(name, "state.");
  return role;
}

// A model's container is dropped from its names only if there is just one, and no name then
// clashes.
bool can_unwrap_model(const std::vector<SavedTensor>& tensors) {
  std::set<std::string> containers;
  std::set<std::string> names;
  for (const SavedTensor& saved : tensors) {
    const Placement place = placement_by_keys(saved);
    if (place.role.value_or(Role::model) != Role::model) continue;
    if (place.role) containers.insert(saved.path[0].text + '/' + saved.path[place.depth - 1].text);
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

bool is_model_key(std::string_view key) {
  return is_one_of(key, {"model", "module", "state_dict", "model_state", "model_state_dict"});
}

Role role_of_file(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find('.'));
  if (is_bookkeeping_key(stem) || stem.starts_with("extra_state")) return Role::other;
  if (is_master_key(stem) || stem.starts_with("master_weights")) return Role::master;
  const bool is_optimizer = name.ends_with(".pdopt") || stem.starts_with("optimizer") ||
                            stem.starts_with("optim_") || stem.ends_with("optimizer") ||
                            (is_optimizer_key(stem) && stem != "opt");
  return is_optimizer ? Role::optimizer : Role::model;
}

void add_by_role(JoinedTag& joined, std::vector<SavedTensor> tensors, Role usual) {
  const bool unwraps = can_unwrap_model(tensors);
  const bool has_containers = std::ranges::any_of(
      tensors, [](const SavedTensor& saved) { return placement_by_keys(saved).role.has_value(); });
  for (SavedTensor& saved : tensors) {
    const Placement place = placement_by_keys(saved);
    if (!place.role && is_bookkeeping(saved, has_containers)) {
      joined.bookkeeping.push_back(std::move(saved.tensor));
      continue;
    }
    const bool is_model = place.role == Role::model;
    std::string name = name_below(saved, is_model && !unwraps ? 0 : place.depth);
    const Role role = is_model ? usual : role_by_name(name, place.role.value_or(usual));
    saved.tensor.name = std::move(name);
    joined.set(role).tensors.push_back(std::move(saved.tensor));
  }
}

}  // namespace ckptfs::checkpoint
