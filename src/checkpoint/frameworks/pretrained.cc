// Files of whole tensors, as save_pretrained() and torch.save() write them: one model file or
// numbered shards, with the files of the optimizer and of the master weights beside them.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/saved_tensors.h"
#include "checkpoint/names.h"
#include "formats/findings.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kIndexSuffix = ".index.json";
constexpr uint64_t kLargestIndex = 128 * kMiB;

// In the order in which Transformers and PEFT look for them.
constexpr std::array kUsualModelFiles{"model.safetensors",         "model.safetensors.index.json",
                                      "pytorch_model.bin",         "pytorch_model.bin.index.json",
                                      "adapter_model.safetensors", "adapter_model.bin"};

// The files of one save_pretrained() or torch.save().
struct FileGroup {
  std::string name;  // of the index, or of the first file
  std::vector<SharedFile> files;

  // The first file of a split GGUF model may hold only metadata.
  bool holds_nothing() const {
    return std::ranges::all_of(files, [](const SharedFile& file) {
      return file->layout->tensors.empty() && file->layout->problem.empty();
    });
  }
};

FileGroup open_indexed_shards(const Folder& folder, const std::string& index_name) {
  const std::string shown = join_path(folder.path(), index_name);
  const std::string text = folder.read_text(index_name, kLargestIndex);
  const auto index = nlohmann::json::parse(text, nullptr, false);
  if (!index.is_object()) throw Error(EINVAL, why_not_json(shown, text));
  const auto weights = index.find("weight_map");
  if (weights == index.end() || !weights->is_object() || weights->empty()) {
    fail(EINVAL, "{} has no weight_map", shown);
  }
  std::map<std::string, std::vector<std::string>, decltype(&natural_less)> shards(natural_less);
  for (const auto& [tensor, shard] : weights->items()) {
    if (!shard.is_string()) fail(EINVAL, "{} gives no file for {}", shown, tensor);
    shards[shard.get<std::string>()].push_back(tensor);
  }
  FileGroup group{index_name};
  for (const auto& [shard, promised] : shards) {
    const SharedFile& file = group.files.emplace_back(folder.open(shard));
    std::set<std::string_view> held;
    for (const formats::Tensor& tensor : file->layout->tensors) held.insert(tensor.name);
    for (const std::string& tensor : promised) {
      if (held.contains(tensor)) continue;
      fail(EINVAL, "{} lacks {}, which {} places there", file->path, formats::quoted_name(tensor),
           shown);
    }
  }
  return group;
}

FileGroup open_file_group(const Folder& folder, const std::string& name) {
  if (name.ends_with(kIndexSuffix)) return open_indexed_shards(folder, name);
  const auto numbered = parse_shard_name(name);
  if (!numbered) return {name, {folder.open(name)}};
  FileGroup group{name};
  const uint64_t first = folder.has_file(numbered->with_index(0)) ? 0 : 1;
  for (uint64_t i = 0; i < numbered->count; ++i) {
    group.files.push_back(folder.open(numbered->with_index(first + i)));
  }
  return group;
}

// Logs and the like are never opened, so it does not matter that they are being written.
bool may_hold_tensors(std::string_view name) {
  constexpr std::array kOthers{".json", ".jsonl", ".txt", ".log", ".md",  ".yaml", ".yml",  ".csv",
                               ".py",   ".sh",    ".out", ".err", ".tmp", ".lock", ".jinja"};
  if (name.starts_with('.') || name.starts_with("events.out.")) return false;
  return std::ranges::none_of(kOthers, [&](const char* ending) { return name.ends_with(ending); });
}

// The index, or else the first file, of each group that may hold `part`.
std::vector<std::string> group_names_for(const Folder& folder, Role role) {
  for (const char* name : kUsualModelFiles) {
    if (role == Role::model && folder.has_file(name)) return {name};
  }
  std::vector<std::string> indexes;
  std::vector<std::string> files;
  std::set<std::string> series;
  for (const std::string& name : folder.file_names()) {
    if (role_of_file(name) != role) continue;
    if (name.ends_with(kIndexSuffix)) indexes.push_back(name);
    if (!may_hold_tensors(name)) continue;
    const auto numbered = parse_shard_name(name);
    if (!numbered || series.insert(numbered->with_index(0)).second) files.push_back(name);
  }
  return indexes.empty() ? files : indexes;
}

std::optional<FileGroup> find_file_group(const Folder& folder, Role role) {
  std::optional<FileGroup> found;
  std::set<Ino> seen;  // last.ckpt may be a link
  for (const std::string& name : group_names_for(folder, role)) {
    FileGroup group = open_file_group(folder, name);
    if (group.holds_nothing()) continue;
    if (!seen.insert(group.files[0]->inode.ino).second) continue;
    if (found) {
      fail(ENOTSUP,
           "both {} and {} hold tensors, and no index or metadata says how they join; "
           "name one of the files",
           join_path(folder.path(), found->name), join_path(folder.path(), name));
    }
    found = std::move(group);
  }
  return found;
}

void add_file_group(JoinedTag& joined, const FileGroup& group, Role usual) {
  std::vector<SavedTensor> tensors;
  for (const SharedFile& file : group.files) {
    std::ranges::move(whole_tensors_in(file), std::back_inserter(tensors));
  }
  add_by_role(joined, std::move(tensors), usual);
  if (!joined.source.empty()) return;
  joined.source = group.files.size() == 1
                      ? group.files[0]->path
                      : fmt::format("{}, {} shards", group.name, group.files.size());
}

std::optional<JoinedTag> read_whole_files(const Folder& folder) {
  JoinedTag joined;
  if (const auto model = find_file_group(folder, Role::model)) {
    add_file_group(joined, *model, Role::model);
  } else if (const auto why = ask_frameworks(&Framework::why_not_joinable, folder); !why.empty()) {
    throw Error(ENOTSUP, why);
  }
  bool has_problem = false;
  for (const Role role : {Role::master, Role::optimizer}) {
    try {
      if (const auto group = find_file_group(folder, role)) add_file_group(joined, *group, role);
    } catch (const Error& error) {
      joined.set(role).problem = error.what();
      has_problem = true;
    }
  }
  if (joined.source.empty() && !has_problem) return std::nullopt;
  return joined;
}

bool is_shard_index(std::string_view name) {
  return name.ends_with(".safetensors.index.json") || name.ends_with(".bin.index.json") ||
         name.ends_with(".msgpack.index.json") || name.ends_with(".pdparams.index.json");
}

std::string check_index(const Folder& folder, const std::string& name) {
  const std::string text = folder.read_text(name);
  const nlohmann::json index = parse_python_json(text);
  if (!index.is_object()) return why_not_json(name, text);
  const auto weights = index.find("weight_map");
  if (weights == index.end()) return "";
  for (const nlohmann::json& shard : *weights) {
    const auto* file = shard.get_ptr<const std::string*>();
    if (file != nullptr && !folder.has(*file) && !folder.find(*file)) return missing(*file, name);
  }
  return "";
}

std::string check_shard_series(const Folder& folder, const ShardName& shard,
                               std::string_view name) {
  const uint64_t first = folder.has(shard.with_index(0)) ? 0 : 1;
  for (uint64_t i = 0; i < shard.count; ++i) {
    const std::string other = shard.with_index(first + i);
    if (!folder.has(other)) return missing(other, name);
  }
  const bool is_indexed = name.ends_with(".safetensors") || name.ends_with(".bin");
  return is_indexed && has_model_config(folder) ? not_reached("the shard index", "save_pretrained")
                                                : "";
}

// A save in one file leaves the index of an earlier one behind, and loaders then ignore that.
bool is_shadowed(const Folder& folder, Name name) {
  const bool has_safetensors =
      folder.has("model.safetensors") || folder.has("model.safetensors.index.json");
  if (name.starts_with("pytorch_model") && has_safetensors) return true;
  if (name.ends_with(kIndexSuffix)) {
    return folder.has(name.substr(0, name.size() - kIndexSuffix.size()));
  }
  return name.starts_with("model-") && folder.has("model.safetensors");
}

std::string check_numbered_shards(const Folder& folder) {
  const bool has_index = folder.has_any(is_shard_index);
  std::set<std::string> series_seen;
  for (const auto& [name, entry] : folder.entries()) {
    if (is_shadowed(folder, name) || ask_frameworks(&Framework::is_rank_file, name)) continue;
    std::string reason;
    if (is_shard_index(name)) {
      reason = check_index(folder, name);
    } else if (const auto shard = parse_shard_name(name);
               shard && shard->is_padded() && !has_index) {
      if (final_name_of(name) || !series_seen.insert(shard->with_index(0)).second) continue;
      reason = check_shard_series(folder, *shard, name);
    }
    if (!reason.empty()) return reason;
  }
  return "";
}

bool has_pretrained_layout(const Folder& folder) {
  const bool has_config = has_model_config(folder);
  return folder.has_any([&](Name name) {
    // A run may keep a config.json of its own beside loose checkpoints.
    const bool is_model = name == "model.safetensors" || name == "pytorch_model.bin" ||
                          name.starts_with("adapter_model.");
    const auto shard = parse_shard_name(name);
    return (has_config && is_model) || is_shard_index(name) ||
           (shard && shard->is_padded() && is_state_name(name));
  });
}

}  // namespace

extern const Framework kPretrained{
    .is_metadata =
        [](Name name) {
          return is_shard_index(name) || name == "tokenizer.json" || name.ends_with("config.json");
        },
    .has_layout = has_pretrained_layout,
    .why_shards_are_missing = check_numbered_shards,
    .join = read_whole_files,
};

bool has_usual_model_file(const Folder& folder) {
  return std::ranges::any_of(kUsualModelFiles, [&](Name name) { return folder.has_file(name); });
}

JoinedTag read_named_file(const Folder& folder, const std::string& name) {
  if (ask_frameworks(&Framework::is_rank_file, name)) {
    fail(EINVAL, "it is one rank's part of a checkpoint; name its folder");
  }
  const FileGroup group = open_file_group(folder, name);
  if (group.holds_nothing()) {
    fail(ENOENT, "it holds no tensors; name a tag, or a file with tensors");
  }
  const Role role = role_of_file(name);
  JoinedTag joined;
  add_file_group(joined, group, role == Role::other ? Role::model : role);
  return joined;
}

}  // namespace ckptfs::checkpoint
