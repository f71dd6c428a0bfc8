// Keras: .keras archives, HDF5 files, and weights in shards, which NAME.weights.json lists.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"
#include "formats/hdf5/hdf5.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

constexpr std::string_view kKerasIndex = ".weights.json";
constexpr std::string_view kFirstKerasShard = "_00000.weights.h5";

// Epochs may be numbered in the same way, but start at 1.
bool is_keras_shard(const Folder& folder, Name name) {
  if (name.size() < kFirstKerasShard.size()) return false;
  const std::string stem(name.substr(0, name.size() - kFirstKerasShard.size()));
  return number_between(stem + '_', name, ".weights.h5") &&
         folder.has(stem + std::string(kFirstKerasShard));
}

std::string check_keras_index(Tree& tree, const std::string& path) {
  const Name name = base_name(path);
  if (!name.ends_with(kKerasIndex)) return "";
  const std::string text = read_as_text(*tree.view(find_path(tree, path).ino), name);
  const nlohmann::json index = parse_python_json(text);
  if (!index.is_object()) return why_not_json(name, text);
  std::set<std::string> shards;
  for (const nlohmann::json& files : index.value("weight_map", nlohmann::json())) {
    for (const nlohmann::json& file : files) {  // one name, or a list
      if (file.is_string()) shards.insert(file.get<std::string>());
    }
  }
  for (const std::string& shard : shards) {
    if (!follow_path(tree, kRootIno, join_path(parent_path(path), shard))) {
      return missing(shard, name);
    }
    std::string reason = why_file_beside_is_incomplete(tree, path, shard);
    if (!reason.empty()) return reason;
  }
  return "";
}

std::string check_keras_shards(const Folder& folder) {
  for (const auto& [name, entry] : folder.entries()) {
    if (!name.ends_with(kFirstKerasShard)) continue;
    const std::string index =
        name.substr(0, name.size() - kFirstKerasShard.size()) + std::string(kKerasIndex);
    if (!folder.has(index)) return not_reached(index, "Keras");
    std::string reason = check_keras_index(folder.tree(), join_path(folder.path(), index));
    if (!reason.empty()) return reason;
  }
  return "";
}

// HDF5 holds data sets more often than it holds models.
bool is_hdf5_data(Name name, const formats::Layout& layout) {
  if (layout.format != formats::kHdf5Format || place_in_series(name).has_score) return false;
  return std::ranges::none_of(layout.tensors, [](const formats::Tensor& tensor) {
    return has_word(tensor.name, {"vars", "layers", "kernel", "weight", "weights", "bias"});
  });
}

}  // namespace

extern const Framework kKeras{
    .is_state = [](Name name) { return name.ends_with(kKerasIndex); },
    .is_no_state = is_hdf5_data,
    .is_part_of_other_file = is_keras_shard,
    .why_other_files_fall_short = check_keras_index,
    .why_shards_are_missing = check_keras_shards,
};

}  // namespace ckptfs::checkpoint
