#include "checkpoint/thinning/record.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/completeness.h"
#include "store/weights_only.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

// Anyone may write a record, and `restore` removes the files that it lists.
bool stays_inside(std::string_view path) {
  return !path.empty() && !path.starts_with('/') && std::ranges::count(split(path, '/'), "..") == 0;
}

}  // namespace

std::string ThinningRecord::serialize() const {
  const nlohmann::json record = {
      {"added", added}, {"dropped", dropped}, {"unclassified", unclassified}};
  return record.dump(1, ' ', false, nlohmann::json::error_handler_t::replace) + '\n';
}

std::string thinning_root(const std::string& path, const Inode& tag) {
  return S_ISDIR(tag.mode) ? path : std::string(parent_path(path));
}

std::optional<ThinningRecord> thinning_of(Tree& tree, const Inode& tag) {
  std::optional<std::string> text;
  if (!S_ISDIR(tag.mode)) {
    text = tree.xattr(tag.ino, kWeightsOnlyAttribute);
  } else if (const auto file = tree.lookup(tag.ino, kWeightsOnlyName);
             file && S_ISREG(file->mode)) {
    text = read_as_text(*tree.view(file->ino), kWeightsOnlyName);
  }
  if (!text) return std::nullopt;
  ThinningRecord record;
  try {
    const nlohmann::json parsed = nlohmann::json::parse(*text);
    parsed.at("dropped").get_to(record.dropped);
    parsed.at("added").get_to(record.added);
    parsed.at("unclassified").get_to(record.unclassified);
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;
  }
  const bool is_sound =
      std::ranges::all_of(record.dropped, stays_inside) &&
      std::ranges::all_of(record.added, [](const auto& one) { return stays_inside(one.first); });
  return is_sound ? std::optional(std::move(record)) : std::nullopt;
}

std::optional<ThinningRecord> thinning_in_force(Tree& tree, const std::string& path,
                                                const Inode& tag) {
  std::optional<ThinningRecord> record = thinning_of(tree, tag);
  if (!record || record->dropped.empty()) return std::nullopt;
  const std::string root = thinning_root(path, tag);
  for (const std::string& dropped : record->dropped) {
    const std::optional<Inode> file = follow_path(tree, kRootIno, join_path(root, dropped));
    if (!file || !S_ISREG(file->mode)) continue;
    const auto added = record->added.find(dropped);
    // A new NAME.ckpt has nothing to do with the NAME.safetensors that was made of the last one.
    const bool is_other_save = !S_ISDIR(tag.mode) && file->ino != tag.ino &&
                               record->added.contains(std::string(base_name(path)));
    if (is_other_save || (added != record->added.end() && added->second == file->size)) continue;
    return std::nullopt;
  }
  return record;
}

std::string why_thinned_tag_is_incomplete(Tree& tree, const std::string& path, const Inode& tag,
                                          const ThinningRecord& record) {
  std::string reason;
  const auto look_at = [&](std::string_view name, const Inode& file) {
    if (!reason.empty() || !S_ISREG(file.mode) || !is_state_file(tree, name, file)) return;
    reason = why_file_is_incomplete(tree, name, file);
    if (!reason.empty()) reason = fmt::format("{} {}", name, reason);
  };
  if (!S_ISDIR(tag.mode)) {
    look_at(base_name(path), tag);
    return reason;
  }
  for (const auto& [added, size] : record.added) {
    if (!follow_path(tree, tag.ino, added)) return added + " is missing";
  }
  walk_below(tree, tag.ino,
             [&](Ino, const std::string& name, const Inode& file) { look_at(name, file); });
  return reason;
}

}  // namespace ckptfs::checkpoint
