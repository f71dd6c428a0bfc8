#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// What the name of a file or folder tells, by the habits of trainers.
namespace ckptfs::ops {

// The N of PREFIX N SUFFIX.
std::optional<uint64_t> number_between(std::string_view prefix, std::string_view name,
                                       std::string_view suffix = "");

// "epoch=2-step=30.ckpt" is {2, 30} in the series "epoch=/-step=/.ckpt".
struct StepName {
  std::string series;
  std::vector<uint64_t> steps;  // empty when the name holds none
};
StepName parse_step_name(std::string_view name);
bool is_step_name(std::string_view name);

// "model-00002-of-00005.bin" is shard 2 of 5, between "model-" and "-of-00005.bin".
struct ShardName {
  std::string prefix;
  std::string suffix;
  uint64_t index = 0;
  uint64_t count = 0;

  std::string with_index(uint64_t other) const;
};
std::optional<ShardName> parse_shard_name(std::string_view name);

// Weights or training state, such as model.safetensors and optimizer.pt.
bool is_state_name(std::string_view name);
// State that is of no use without weights beside it.
bool is_companion_name(std::string_view name);
// Logs and results, whether files or folders, which are no part of any checkpoint.
bool is_log_file_name(std::string_view name);
bool is_log_folder_name(std::string_view name);

// The .tmpXXXXXX that safetensors writes and then renames.
bool is_safetensors_temporary(std::string_view name);
// For a name that a writer uses until it has finished, the name that it would then take.
std::optional<std::string_view> final_name_of(std::string_view name);

}  // namespace ckptfs::ops
