#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/series.h"

// What the name of a file or folder tells, by the habits of trainers.
namespace ckptfs::checkpoint {

// Ends the name of a file that `export --salvage` could not read whole.
inline constexpr std::string_view kDamagedSuffix = ".damaged";

// Holds the number of the last step that Megatron or verl finished saving.
inline constexpr std::string_view kIterationTrackerName = "latest_checkpointed_iteration.txt";
// Files beside a run's tags that say whether their saves ended.
inline constexpr std::array<std::string_view, 2> kTrackerNames{kIterationTrackerName,
                                                               "latest_train_state.pt"};

// Any file beside the tags that points to the last save, such as DeepSpeed's `latest`.
bool is_tracker_name(std::string_view name);
// One that does so with a line of text: the save's name, path or step.
bool is_text_tracker(std::string_view name, uint64_t size);
// The last name in that line, or in a link's target. The result points into `text`.
std::string_view name_pointed_to(std::string_view text);

// The N of PREFIX N SUFFIX.
std::optional<uint64_t> number_between(std::string_view prefix, std::string_view name,
                                       std::string_view suffix = "");

// "model-00002-of-00005.bin" is one of 5 shards, with 5 digits between "model-" and
// "-of-00005.bin".
struct ShardName {
  std::string prefix;
  std::string suffix;
  size_t digits = 0;
  uint64_t count = 0;

  // Frameworks pad to five digits. A shorter number may well count something else, such as epochs.
  bool is_padded() const { return digits >= 5; }

  std::string with_index(uint64_t other) const;
};
std::optional<ShardName> parse_shard_name(std::string_view name);

// Weights or training state, such as model.safetensors and optimizer.pt.
bool is_state_name(std::string_view name);
// State that is of no use without weights beside it.
bool is_companion_name(std::string_view name);
// Of those, what every save that can be resumed from must write anew.
bool is_optimizer_name(std::string_view name);
// Weights that are saved only when the score improves, or when training ends.
bool is_occasional_name(std::string_view name);
// Logs and results, whether files or folders, which are no part of any checkpoint.
bool is_log_file_name(std::string_view name);
bool is_log_folder_name(std::string_view name);

// The same for a path. A checkpoint in a folder called "runs" is still no log.
bool is_log_path(std::string_view path);
// Whether a file of this name is unfinished if it is empty.
bool must_have_bytes(std::string_view name);

// Whether a folder or file of this name is a tag by itself, as step-5 and last.ckpt are.
bool names_a_tag(std::string_view name);
// Whether a folder of this name is one, whatever it holds. A bare number may be a run's, as in
// Hydra.
bool plainly_names_a_tag(std::string_view name);
// The tag that holds `path`, going by names alone: failing one that names_a_tag(), its folder. The
// result points into `path`.
std::string_view likely_tag_of(std::string_view path, bool is_folder);

// "last.safetensors" for "last.ckpt": what a loose file is called once it has only weights.
std::string weights_name_for(std::string_view name);

// The .tmpXXXXXX that safetensors writes and then renames.
bool is_safetensors_temporary(std::string_view name);
// For a name that a writer uses until it has finished, the name that it would then take.
std::optional<std::string_view> final_name_of(std::string_view name);

}  // namespace ckptfs::checkpoint
