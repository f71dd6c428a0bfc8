#include "vfs/joined/whole_files.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "vfs/joined/file_tensors.h"

namespace ckptfs::joined {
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
  const auto index =
      nlohmann::json::parse(folder.read_text(index_name, kLargestIndex), nullptr, false);
  const auto weights = index.find("weight_map");
  if (weights == index.end() || !weights->is_object() || weights->empty()) {
    fail(EINVAL, "{} is cut short, or has no weight_map", shown);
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

// A name such as "model-00002-of-00003.gguf".
struct NumberedName {
  std::string_view before;
  std::string_view after;
  size_t digits = 0;
  uint64_t count = 0;

  std::string with(uint64_t number) const {
    return fmt::format("{}{:0{}}{}", before, number, digits, after);
  }
};

std::optional<NumberedName> as_numbered_name(std::string_view name) {
  const size_t of = name.rfind("-of-");
  if (of == std::string_view::npos || of == 0) return std::nullopt;
  const size_t start = name.find_last_not_of("0123456789", of - 1) + 1;
  NumberedName numbered{name.substr(0, start), name.substr(of), of - start};
  std::from_chars(name.data() + of + 4, name.data() + name.size(), numbered.count);
  return numbered.digits > 0 && numbered.count > 0 ? std::optional(numbered) : std::nullopt;
}

FileGroup open_file_group(const Folder& folder, const std::string& name) {
  if (name.ends_with(kIndexSuffix)) return open_indexed_shards(folder, name);
  const auto numbered = as_numbered_name(name);
  if (!numbered) return {name, {folder.open(name)}};
  FileGroup group{name};
  const uint64_t first = folder.has_file(numbered->with(0)) ? 0 : 1;
  for (uint64_t i = 0; i < numbered->count; ++i) {
    group.files.push_back(folder.open(numbered->with(first + i)));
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
std::vector<std::string> group_names_for(const Folder& folder, Part part) {
  for (const char* name : kUsualModelFiles) {
    if (part == Part::model && folder.has_file(name)) return {name};
  }
  std::vector<std::string> indexes;
  std::vector<std::string> files;
  std::set<std::string> series;
  for (const std::string& name : folder.file_names()) {
    if (part_for_file_name(name) != part) continue;
    if (name.ends_with(kIndexSuffix)) indexes.push_back(name);
    if (!may_hold_tensors(name)) continue;
    const auto numbered = as_numbered_name(name);
    if (!numbered || series.insert(numbered->with(0)).second) files.push_back(name);
  }
  return indexes.empty() ? files : indexes;
}

std::optional<FileGroup> find_file_group(const Folder& folder, Part part) {
  std::optional<FileGroup> found;
  std::set<Ino> seen;  // last.ckpt may be a link
  for (const std::string& name : group_names_for(folder, part)) {
    FileGroup group = open_file_group(folder, name);
    if (group.holds_nothing()) continue;
    if (!seen.insert(group.files[0]->ino).second) continue;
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

void add_file_group(Checkpoint& checkpoint, const FileGroup& group, Part usual) {
  std::vector<SavedTensor> tensors;
  for (const SharedFile& file : group.files) {
    std::ranges::move(whole_tensors_in(file), std::back_inserter(tensors));
  }
  sort_into(checkpoint, std::move(tensors), usual);
  if (!checkpoint.source.empty()) return;
  checkpoint.source = group.files.size() == 1
                          ? group.files[0]->path
                          : fmt::format("{}, {} shards", group.name, group.files.size());
}

void refuse_unsupported_layouts(const Folder& folder) {
  if (folder.has_file("_CHECKPOINT_METADATA") || folder.has_file("manifest.ocdbt")) {
    fail(ENOTSUP, "it is an Orbax checkpoint, whose shards cannot be joined");
  }
  if (folder.subfolder("mp_rank_00") || folder.subfolder("mp_rank_00_000")) {
    fail(ENOTSUP, "it is in Megatron's legacy format, whose shards cannot be joined");
  }
}

}  // namespace

std::optional<Checkpoint> read_whole_files(const Folder& folder) {
  Checkpoint checkpoint;
  if (const auto model = find_file_group(folder, Part::model)) {
    add_file_group(checkpoint, *model, Part::model);
  } else {
    refuse_unsupported_layouts(folder);
  }
  bool has_problem = false;
  for (const Part part : {Part::master, Part::optimizer}) {
    try {
      if (const auto group = find_file_group(folder, part))
        add_file_group(checkpoint, *group, part);
    } catch (const Error& error) {
      checkpoint.set(part).problem = error.what();
      has_problem = true;
    }
  }
  if (checkpoint.source.empty() && !has_problem) return std::nullopt;
  return checkpoint;
}

Checkpoint read_named_file(const Folder& folder, const std::string& name) {
  if (name.ends_with(".distcp") || name.ends_with("_model_states.pt") ||
      name.ends_with("-model_states.pt") || name.ends_with("_optim_states.pt")) {
    fail(EINVAL, "it is one rank's part of a checkpoint; name its folder");
  }
  const FileGroup group = open_file_group(folder, name);
  if (group.holds_nothing()) {
    fail(ENOENT, "it holds no tensors; name a tag, or a file with tensors");
  }
  Checkpoint checkpoint;
  add_file_group(checkpoint, group, part_for_file_name(name).value_or(Part::model));
  return checkpoint;
}

}  // namespace ckptfs::joined
