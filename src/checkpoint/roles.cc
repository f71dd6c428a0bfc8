#include "checkpoint/roles.h"

#include <algorithm>

#include "base/text.h"

namespace ckptfs::checkpoint {
namespace {

// "_exp_avg_sq_" for "Exp.avg_sq", so that whole words can be searched for.
std::string as_role_words(std::string_view text) {
  std::string words = "_";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    words += std::isalnum(byte) != 0 ? static_cast<char>(std::tolower(byte)) : '_';
  }
  return words + '_';
}

bool has_role_word(const std::string& words, std::initializer_list<std::string_view> wanted) {
  return std::ranges::any_of(
      wanted, [&](std::string_view word) { return words.find(word) != std::string::npos; });
}

// As torch's optimizers number their parameters: "state.3.sum".
bool has_numbered_state(std::string_view name) {
  const std::vector<std::string_view> keys = split(name, '.');
  return keys.size() >= 3 && keys.end()[-3] == "state" && is_all_digits(keys.end()[-2]);
}

}  // namespace

Role role_of_tensor(std::string_view file, std::string_view name) {
  const std::string in_file = as_role_words(file);
  const std::string in_name = as_role_words(name);
  // Paddle names a master's moments after it, so these come first.
  if (has_role_word(in_name, {"_exp_avg_", "_moment1_", "_moment2_", "_momentum_buffer_",
                              "_pow_acc_", "_square_avg_"})) {
    return Role::optimizer;
  }
  if (has_role_word(in_name, {"_master_", "_masters_", "_fp32_groups_", "_fp32_flat_groups_",
                              "_fp32_from_fp16_", "_main_param_", "_main_params_"}) ||
      has_role_word(in_file,
                    {"_master_weights_", "_masters_", "_master_pt_", "_master_safetensors_"})) {
    return Role::master;
  }
  if (has_role_word(in_name, {"_rng_", "_random_state_", "_lr_scheduler_", "_lr_schedulers_",
                              "_loss_scaler_", "_grad_scaler_"}) ||
      in_name.starts_with("_callbacks_") || in_name.starts_with("_loops_") ||
      in_name.starts_with("_scheduler_") ||
      has_role_word(in_file,
                    {"_rng_", "_random_states_", "_scheduler_", "_scaler_", "_training_args_"})) {
    return Role::other;
  }
  if (has_role_word(in_name, {"_optimizer_", "_optimizers_", "_optim_", "_opt_state_"}) ||
      name.starts_with("opt.") || has_numbered_state(name) ||
      has_role_word(in_file, {"_optimizer_", "_optim_", "_pdopt_"})) {
    return Role::optimizer;
  }
  return Role::model;
}

std::string_view name_of(Role role) {
  constexpr std::array<std::string_view, kRoleCount> kNames{"model", "master", "optimizer",
                                                            "other"};
  return kNames.at(static_cast<size_t>(role));
}

std::string_view key_of(Role role) {
  constexpr std::array<std::string_view, kRoleCount> kNames{"weights", "master_weights",
                                                            "optimizer_state", "other"};
  return kNames.at(static_cast<size_t>(role));
}

std::string label_of(Role role) {
  if (role == Role::other) return "other tensors";
  std::string label(key_of(role));
  std::ranges::replace(label, '_', ' ');
  return label;
}

std::string_view layer_of_tensor(std::string_view name) {
  for (const std::string_view part : split(name, '.')) {
    // Flax and Paddle number their layers as in "Dense_0".
    const std::string_view tail = part.substr(part.rfind('_') + 1);
    if (!tail.empty() && is_all_digits(tail)) {
      return name.substr(0, part.data() + part.size() - name.data());
    }
  }
  const size_t last_dot = name.rfind('.');
  return last_dot == 0 ? name : name.substr(0, last_dot);
}

std::string layer_for_role(Role role) {
  return "(" + label_of(role) + ")";
}

}  // namespace ckptfs::checkpoint
