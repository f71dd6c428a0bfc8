// What torch's HuggingFaceStorageWriter(save_distributed=True) writes: for each rank, files named
// shard-00001-model-00001-of-00002.safetensors. They say where their tensors start in the whole
// ones, but neither how large those are nor how many ranks there were.

#include <algorithm>
#include <set>

#include "base/error.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/rank_parts.h"
#include "checkpoint/names.h"
#include "formats/findings.h"
#include "formats/saturating.h"

namespace ckptfs::checkpoint {
namespace {

std::optional<uint64_t> rank_of_safetensors_shard(Name name) {
  const size_t model = name.find("-model-");
  if (model == Name::npos || !name.ends_with(".safetensors") || !parse_shard_name(name)) return {};
  return number_between("shard-", name.substr(0, model));
}

bool is_safetensors_shard(Name name) {
  return rank_of_safetensors_shard(name).has_value();
}

// Once they have been consolidated, loaders take that.
bool needs_safetensors_shards(const Folder& folder) {
  return folder.has_any(is_safetensors_shard) && !has_usual_model_file(folder);
}

// Sharding takes two ranks at least.
std::string check_safetensors_shards(const Folder& folder) {
  if (!needs_safetensors_shards(folder)) return "";
  std::set<uint64_t> ranks;
  for (const auto& [name, entry] : folder.entries()) {
    if (const auto rank = rank_of_safetensors_shard(name)) ranks.insert(*rank);
  }
  for (uint64_t rank = 1; rank <= std::max<uint64_t>(*ranks.rbegin(), 2); ++rank) {
    if (!ranks.contains(rank)) return fmt::format("the files shard-{:05}-* are missing", rank);
  }
  return "";
}

std::optional<JoinedTag> join_safetensors_shards(const Folder& folder) {
  if (!needs_safetensors_shards(folder)) return std::nullopt;
  if (const std::string reason = check_safetensors_shards(folder); !reason.empty()) {
    throw Error(ENOENT, reason);
  }
  std::vector<Piece> pieces;
  std::map<std::string_view, std::vector<uint64_t>> shapes;
  size_t files = 0;
  for (const std::string& name : folder.file_names()) {
    if (!is_safetensors_shard(name)) continue;
    const SharedFile file = folder.open(name);
    ++files;
    require_all_tensors(*file);
    const ShardOffsets offsets = recorded_shard_offsets(*file);
    for (const formats::Tensor& stored : file->layout->tensors) {
      const auto start = offsets.find(stored.name);
      if (start == offsets.end()) {
        fail(EINVAL, "{} does not say where its shard of {} belongs", file->path,
             formats::quoted_name(stored.name));
      }
      const Piece& piece = pieces.emplace_back(box_piece(file, stored, start->second));
      std::vector<uint64_t>& shape = shapes[stored.name];
      shape.resize(std::max(shape.size(), stored.shape.size()));
      for (size_t axis = 0; axis < stored.shape.size(); ++axis) {
        shape[axis] =
            std::max(shape[axis], formats::saturating_add(piece.offsets[axis], piece.shape[axis]));
      }
    }
  }
  RankParts parts;
  for (const Piece& piece : pieces) {
    const formats::Tensor& stored = *piece.stored;
    parts.add({{.name = stored.name,
                .dtype = stored.dtype,
                .shape = shapes[stored.name],
                .pieces = {piece}}},
              piece.file->path);
  }
  JoinedTag joined{.source = fmt::format("safetensors shards of ranks, {} files", files)};
  add_by_role(joined, std::move(parts).finish(), Role::model);
  return joined;
}

}  // namespace

extern const Framework kSafetensorsShards{
    .is_rank_file = is_safetensors_shard,
    .why_shards_are_missing = check_safetensors_shards,
    .join = join_safetensors_shards,
};

}  // namespace ckptfs::checkpoint
