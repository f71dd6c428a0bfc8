#pragma once

// What is particular to each framework. To add one, define a Framework in a file of its own in this
// folder, and list it in framework.cc. All rules are thread-safe and read no large tensor's data.

#include <nlohmann/json_fwd.hpp>

#include "checkpoint/joined/joined_tag.h"

namespace ckptfs::checkpoint {

using Name = std::string_view;  // of a file, without its folder

// A framework sets only the rules that it needs. Each is asked about every file or folder, and so
// answers false, "" or nothing for those of other frameworks.
struct Framework {
  // A file that a loader reads to find the others.
  bool (*is_metadata)(Name) = nullptr;
  // Weights or training state that is_state_name() does not know.
  bool (*is_state)(Name) = nullptr;
  // A file with tensors that its name does not mark as state, and that is not.
  bool (*is_no_state)(Name, const formats::Layout&) = nullptr;
  // Metadata which shows that a tag has weights, though no file is named like them.
  bool (*stands_for_weights)(Name) = nullptr;
  // One rank's part, which means nothing by itself.
  bool (*is_rank_file)(Name) = nullptr;
  bool (*may_be_empty)(Name) = nullptr;
  // What a trainer needs to resume, and a saved model lacks.
  bool (*is_resume_file)(Name) = nullptr;
  // A loose file that loaders reach only through another.
  bool (*is_part_of_other_file)(const Folder&, Name) = nullptr;
  // For a loose file: what is wrong with the others beside it that belong to the same save.
  std::string (*why_other_files_fall_short)(Tree&, const std::string& path) = nullptr;

  // The folder's own files are parts of one checkpoint.
  bool (*has_layout)(const Folder&) = nullptr;
  // The folder is one tag, even if it holds folders that are named for steps.
  bool (*is_tag)(const Folder&) = nullptr;
  // The folder is a training run that can be resumed only from a tag with a resume file.
  bool (*needs_resume_file)(const Folder&) = nullptr;

  // The next two rules can tell whether the tag's writer reached the end.
  bool (*has_end_marker)(const Folder&) = nullptr;
  // For a tag and each folder in it, once their files are known to be whole.
  std::string (*why_shards_are_missing)(const Folder&) = nullptr;
  // For a tag's top folder. `previous` is the save before it, or null.
  std::string (*why_save_did_not_end)(const Folder&, const Folder* previous) = nullptr;
  // For a tag that its trainer would pass over, although it is complete.
  std::string (*why_not_resumable)(const Folder&) = nullptr;

  // The folder as whole tensors. If it is this framework's but cannot be joined, this throws an
  // Error that names the cause. The caller checks that pieces lie in bounds and cover their
  // tensors.
  std::optional<JoinedTag> (*join)(const Folder&) = nullptr;
  // For a folder in which no model was found.
  std::string (*why_not_joinable)(const Folder&) = nullptr;
  // Gives a file's tensors the names that metadata in `directory` has for them. Returns the
  // identity of that metadata, or 0.
  uint64_t (*name_tensors)(Tree&, Ino directory, TagFile&) = nullptr;
};

std::span<const Framework* const> all_frameworks();

// The first answer that is not false, 0, "" or nothing.
template <typename Answer, typename... Parameters, typename... Arguments>
Answer ask_frameworks(Answer (*Framework::*rule)(Parameters...), Arguments&&... arguments) {
  for (const Framework* framework : all_frameworks()) {
    if (framework->*rule == nullptr) continue;
    Answer answer = (framework->*rule)(arguments...);
    if constexpr (std::is_same_v<Answer, std::string>) {
      if (!answer.empty()) return answer;
    } else if (answer) {
      return answer;
    }
  }
  return {};
}

// Files of whole tensors, which other frameworks save too.
extern const Framework kPretrained;
// One such file, or all the shards of an index or of a numbered series.
JoinedTag read_named_file(const Folder& folder, const std::string& name);

// For the rules' own use. The first two word the usual reasons.
std::string missing(std::string_view name, std::string_view witness);
std::string not_reached(std::string_view name, std::string_view writer);
// Python writes NaN and Infinity, which JSON lacks. A discarded value stands for bad text.
nlohmann::json parse_python_json(std::string text);
// For such text: whether it stops early or is malformed.
std::string why_not_json(std::string_view name, std::string text);
bool has_model_config(const Folder& folder);
// Whether it has a file that from_pretrained() looks for.
bool has_usual_model_file(const Folder& folder);
// What latest_checkpointed_iteration.txt beside a tag says, which Megatron and verl write.
inline constexpr std::string_view kIterationTracker = "../latest_checkpointed_iteration.txt";
std::optional<uint64_t> tracked_iteration(const Folder& tag);

}  // namespace ckptfs::checkpoint
