#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace ckptfs::checkpoint {

// What a tensor is for. `other` is bookkeeping: random generators, schedulers, loss scalers and
// best scores.
enum class Role : uint8_t { model, master, optimizer, other };
inline constexpr size_t kRoleCount = 4;
// Joining leaves bookkeeping out.
inline constexpr std::array kJoinedRoles{Role::model, Role::master, Role::optimizer};

// A guess from the names that trainers use, even in one rank's file.
Role role_of_tensor(std::string_view file, std::string_view name);

std::string_view name_of(Role role);  // "master", in options and the names of views
std::string_view key_of(Role role);   // "master_weights", in JSON
std::string label_of(Role role);      // "master weights", for people

// "encoder.layer.3" for "encoder.layer.3.attention.query.weight": the name up to its first number,
// or else without its last part.
std::string_view layer_of_tensor(std::string_view name);
// "(optimizer state)": what stands for a layer among tensors that are not weights.
std::string layer_for_role(Role role);

}  // namespace ckptfs::checkpoint
