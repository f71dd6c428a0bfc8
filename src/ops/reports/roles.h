#pragma once

#include <cstdint>
#include <string>
#include <string_view>

// What a tensor is for, guessed from the names that trainers use. Only reports rely on it.
namespace ckptfs::ops {

// `other` is bookkeeping: random generators, schedulers, loss scalers and best scores.
enum class TensorRole : uint8_t { weights, master_weights, optimizer_state, other };
inline constexpr size_t kTensorRoleCount = 4;

TensorRole role_of_tensor(std::string_view file, std::string_view name);
// "master_weights", and "master weights".
std::string_view name_of(TensorRole role);
std::string label_of(TensorRole role);

// "encoder.layer.3" for "encoder.layer.3.attention.query.weight": the name up to its first number,
// or else without its last part.
std::string_view layer_of_tensor(std::string_view name);
// "(optimizer state)": what stands for a layer among tensors that are not weights.
std::string layer_for_role(TensorRole role);

}  // namespace ckptfs::ops
