#include "vfs/joined/distributed.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "vfs/joined/shard_assembly.h"

namespace ckptfs::joined {
namespace {

bool is_numbered_metadata(std::string_view name, std::string_view prefix) {
  constexpr std::string_view kSuffix = ".metadata";
  return name.size() > prefix.size() + kSuffix.size() && name.starts_with(prefix) &&
         name.substr(std::min(name.size(), name.find_first_not_of("0123456789", prefix.size()))) ==
             kSuffix;
}

// Empty if the folder is no distributed checkpoint.
std::vector<std::string> metadata_files_in(const Folder& folder) {
  if (folder.has_file(".metadata")) return {".metadata"};
  const std::vector<std::string> names = folder.file_names();
  std::vector<std::string> found;
  for (const std::string& name : names) {
    // Older Paddle adds files with the next number on each save, and loads the highest.
    if (is_numbered_metadata(name, "")) found = {name};
  }
  if (!found.empty()) return found;
  // torch ranks that save without a coordinator write one each.
  for (const std::string& name : names) {
    if (is_numbered_metadata(name, "__")) found.push_back(name);
  }
  // Nothing records their number, and a rank may hold tensors that no other one mentions.
  for (size_t rank = 0; rank < found.size(); ++rank) {
    const std::string wanted = fmt::format("__{}.metadata", rank);
    if (found[rank] != wanted) fail(ENOENT, "{} is missing", join_path(folder.path(), wanted));
  }
  for (const std::string& name : names) {
    if (!name.ends_with(".distcp")) continue;
    const std::string own = name.substr(0, name.rfind('_')) + ".metadata";
    if (std::ranges::find(found, own) == found.end()) {
      fail(ENOENT, "the metadata for {} is missing; the save may not have ended",
           join_path(folder.path(), name));
    }
  }
  return found;
}

bool add_distributed(Checkpoint& checkpoint, const Folder& folder, Part usual) {
  const std::vector<std::string> metadata_files = metadata_files_in(folder);
  if (metadata_files.empty()) return false;
  AssembledShards shards = assemble_shards(folder, metadata_files);
  if (checkpoint.source.empty()) checkpoint.source = shards.source;
  sort_into(checkpoint, std::move(shards.tensors), usual);
  return true;
}

// As Accelerate, Transformers and PaddleFormers name them, and as people do by hand.
constexpr std::array kModelFolders{"pytorch_model_fsdp_0", "model_state", "model"};
constexpr std::array<std::pair<std::string_view, Part>, 5> kStateFolders{{
    {"master_weight", Part::master},
    {"optimizer_0", Part::optimizer},
    {"optimizer_state", Part::optimizer},
    {"optimizer", Part::optimizer},
    {"optim", Part::optimizer},
}};

void add_state_folders(Checkpoint& checkpoint, const Folder& folder) {
  for (const auto& [name, part] : kStateFolders) {
    try {
      if (const auto inner = folder.subfolder(name)) add_distributed(checkpoint, *inner, part);
    } catch (const Error& error) {
      checkpoint.set(part).problem = error.what();
    }
  }
}

}  // namespace

std::optional<Checkpoint> read_distributed(const Folder& folder) {
  Checkpoint checkpoint;
  if (add_distributed(checkpoint, folder, Part::model)) return checkpoint;
  for (const std::string_view name : kModelFolders) {
    const auto inner = folder.subfolder(name);
    if (!inner || !add_distributed(checkpoint, *inner, Part::model)) continue;
    add_state_folders(checkpoint, folder);
    return checkpoint;
  }
  return std::nullopt;
}

}  // namespace ckptfs::joined
