// torch.distributed.checkpoint and Paddle's distributed checkpoints, in the folder itself or in
// subfolders for the model, the optimizer and the master weights.

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/recent_values.h"
#include "base/text.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/frameworks/shard_assembly.h"
#include "checkpoint/names.h"
#include "formats/shard_metadata.h"

namespace ckptfs::checkpoint {
namespace {

bool is_shard_metadata(std::string_view name) {
  return name == ".metadata" || number_between("", name, ".metadata") ||
         number_between("__", name, ".metadata");
}

bool is_distcp(std::string_view name) {
  return name.ends_with(".distcp");
}

// Empty if the folder is no distributed checkpoint.
std::vector<std::string> metadata_files_in(const Folder& folder) {
  if (folder.has_file(".metadata")) return {".metadata"};
  const std::vector<std::string> names = folder.file_names();
  std::vector<std::string> found;
  for (const std::string& name : names) {
    // Older Paddle adds files with the next number on each save, and loads the highest.
    if (number_between("", name, ".metadata")) found = {name};
  }
  if (!found.empty()) return found;
  // torch ranks that save without a coordinator write one each.
  for (const std::string& name : names) {
    if (number_between("__", name, ".metadata")) found.push_back(name);
  }
  // Nothing records their number, and a rank may hold tensors that no other one mentions.
  for (size_t rank = 0; rank < found.size(); ++rank) {
    const std::string wanted = fmt::format("__{}.metadata", rank);
    if (found[rank] != wanted) fail(ENOENT, "{} is missing", join_path(folder.path(), wanted));
  }
  for (const std::string& name : names) {
    if (!is_distcp(name)) continue;
    const std::string own = name.substr(0, name.rfind('_')) + ".metadata";
    if (std::ranges::find(found, own) == found.end()) {
      fail(ENOENT, "the metadata for {} is missing; the save may not have ended",
           join_path(folder.path(), name));
    }
  }
  return found;
}

bool add_distributed(JoinedTag& joined, const Folder& folder, Role usual) {
  const std::vector<std::string> metadata_files = metadata_files_in(folder);
  if (metadata_files.empty()) return false;
  AssembledShards shards = assemble_shards(folder, metadata_files);
  if (joined.source.empty()) joined.source = shards.source;
  add_by_role(joined, std::move(shards.tensors), usual);
  return true;
}

// As Accelerate, Transformers and PaddleFormers name them, and as people do by hand.
constexpr std::array kModelFolders{"pytorch_model_fsdp_0", "model_state", "model"};
constexpr std::array<std::pair<std::string_view, Role>, 5> kStateFolders{{
    {"master_weight", Role::master},
    {"optimizer_0", Role::optimizer},
    {"optimizer_state", Role::optimizer},
    {"optimizer", Role::optimizer},
    {"optim", Role::optimizer},
}};

void add_state_folders(JoinedTag& joined, const Folder& folder) {
  for (const auto& [name, role] : kStateFolders) {
    try {
      if (const auto inner = folder.subfolder(name)) add_distributed(joined, *inner, role);
    } catch (const Error& error) {
      joined.set(role).problem = error.what();
    }
  }
}

std::optional<JoinedTag> read_distributed(const Folder& folder) {
  JoinedTag joined;
  if (add_distributed(joined, folder, Role::model)) return joined;
  for (const std::string_view name : kModelFolders) {
    const auto inner = folder.subfolder(name);
    if (!inner || !add_distributed(joined, *inner, Role::model)) continue;
    add_state_folders(joined, folder);
    return joined;
  }
  return std::nullopt;
}

std::string check_distributed(const Folder& folder) {
  if (folder.has_any(is_distcp) && !folder.has_any(is_shard_metadata)) {
    return "the metadata of its .distcp files is missing";
  }
  for (const auto& [name, entry] : folder.entries()) {
    if (!is_shard_metadata(name) || S_ISDIR(entry.mode)) continue;
    for (const auto& [file, size] : formats::read_shard_metadata(*folder.view(name)).files) {
      const auto found = folder.find(file);
      if (!found) return missing(file, name);
      if (found->size < std::max<uint64_t>(size, 1)) {
        return fmt::format("{} is shorter than {} says", file, name);
      }
    }
  }
  return "";
}

using SharedLayout = std::shared_ptr<const formats::Layout>;

std::shared_ptr<const FileView> dcp_metadata_for(Tree& tree, Ino directory, std::string_view name) {
  std::optional<Inode> inode = tree.lookup(directory, ".metadata");
  // Ranks that save without a coordinator write __RANK.metadata beside __RANK_N.distcp.
  if (!inode && name.starts_with("__")) {
    inode = tree.lookup(directory, fmt::format("{}.metadata", name.substr(0, name.rfind('_'))));
  }
  return inode && S_ISREG(inode->mode) ? tree.view(inode->ino) : nullptr;
}

formats::Layout with_dcp_names(formats::Layout layout, std::string_view name,
                               const FileView& metadata) {
  try {
    formats::name_dcp_tensors(layout, name, formats::read_shard_metadata(metadata));
  } catch (const Error&) {
    // The tensors are still of use under their positions.
  }
  return layout;
}

// A .distcp file of torch does not hold its tensors' names, but the metadata beside it does.
uint64_t add_dcp_names(Tree& tree, Ino directory, TagFile& file) {
  const std::string_view name = base_name(file.path);
  // A file with one item cannot be told from any other that torch.save wrote.
  const std::string& format = file.layout->format;
  if (format != "torch-dcp" && (format != "torch" || !is_distcp(name))) return 0;
  const auto metadata = dcp_metadata_for(tree, directory, name);
  if (!metadata) return 0;
  constexpr size_t kKeptLayouts = 4;
  static RecentValues<std::tuple<SharedLayout, std::string, uint64_t>, formats::Layout> layouts(
      kKeptLayouts);
  const uint64_t identity = metadata->identity();
  file.layout = layouts.get({file.layout, std::string(name), identity},
                            [&] { return with_dcp_names(*file.layout, name, *metadata); });
  return identity;
}

}  // namespace

extern const Framework kDistributed{
    .is_metadata = is_shard_metadata,
    .is_rank_file = is_distcp,
    // A rank with nothing to save leaves an empty file. The metadata tells which may.
    .may_be_empty = is_distcp,
    .has_layout =
        [](const Folder& in) { return in.has_any(is_shard_metadata) || in.has_any(is_distcp); },
    .why_shards_are_missing = check_distributed,
    .join = read_distributed,
    .name_tensors = add_dcp_names,
};

}  // namespace ckptfs::checkpoint
