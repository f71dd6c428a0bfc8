#include "ops/thinning/undo.h"

#include <algorithm>

#include "base/error.h"
#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/thinning/record.h"
#include "ops/thinning/thinned_files.h"
#include "store/weights_only.h"

namespace ckptfs::ops {
namespace {

using MarkedTags = std::map<std::string, Inode>;

// The marked tags that `path` may concern.
MarkedTags marked_tags_near(const IndexView& index, const std::string& path) {
  MarkedTags tags;
  const auto consider = [&](const std::string& at, const Inode& inode) {
    const bool is_marked = S_ISDIR(inode.mode)
                               ? index.lookup(inode.ino, kWeightsOnlyName).has_value()
                               : index.xattr(inode.ino, kWeightsOnlyAttribute).has_value();
    if (is_marked && !inode.frozen) tags.emplace(at, inode);
  };
  for (std::string_view above = path; !above.empty(); above = parent_path(above)) {
    if (const auto inode = index.resolve(above)) consider(std::string(above), *inode);
  }
  if (const auto top = index.resolve(path); top && S_ISDIR(top->mode)) {
    index.walk(top->ino, [&](const std::string& inner, const Inode& inode) {
      consider(join_path(path, inner), inode);
    });
  } else if (const auto folder = index.resolve(parent_path(path))) {
    for (const DirectoryEntry& entry : index.list(folder->ino)) {
      if (S_ISREG(entry.mode))
        consider(join_path(parent_path(path), entry.name), index.get(entry.ino));
    }
  }
  return tags;
}

// With the folders on the way that are missing, each before what it holds. Nothing if a file has
// expired.
std::optional<std::map<std::string, OldVersion>> dropped_versions(
    Tree& tree, const std::string& root, const checkpoint::ThinningRecord& record) {
  std::map<std::string, OldVersion> found;
  const auto add = [&](const std::string& path) {
    for (OldVersion& version : old_versions(tree, path)) {
      if (version.path == path && version.deleted) found[path] = std::move(version);
    }
    return found.contains(path);
  };
  for (const std::string& dropped : record.dropped) {
    if (!add(join_path(root, dropped))) return std::nullopt;
    for (auto folder = parent_path(dropped); !folder.empty(); folder = parent_path(folder)) {
      const std::string path = join_path(root, folder);
      if (!found.contains(path) && !tree.resolve(path)) add(path);
    }
  }
  return found;
}

void make_whole(TreeEdit& edit, const std::string& root_path, bool is_folder,
                const checkpoint::ThinningRecord& record,
                const std::map<std::string, OldVersion>& versions) {
  const Inode root = edit.resolve(root_path).value_or(Inode());
  edit.keep_no_weights();
  for (const auto& [path, size] : record.added) {
    if (const auto file = edit.resolve(join_path(root_path, path))) {
      const bool has_changed = file->size != size;
      edit.remove_all(name_below(edit, root.ino, path), has_changed);
    }
  }
  if (is_folder) edit.vacate({root.ino, kWeightsOnlyName}, false);
  for (const auto& [path, version] : versions) {
    if (edit.former_paths_of(version.inode.ino).empty()) fail(ENOENT, "{} has just expired", path);
    edit.copy({edit.make_folders(kRootIno, parent_path(path)), base_name(path)},
              edit.get(version.inode.ino), true);
    edit.note_restored(path, version.row);
  }
  edit.set_mtime(root.ino, root.mtime);
}

}  // namespace

std::vector<OldVersion> undo_thinning(Tree& tree, const std::string& path) {
  std::vector<OldVersion> restored;
  const MarkedTags tags = marked_tags_near(tree.store().read(), path);
  for (const auto& [tag, inode] : tags) {
    const bool is_folder = S_ISDIR(inode.mode);
    const auto record = checkpoint::thinning_in_force(tree, tag, inode);
    if (!record) continue;
    const std::string root = checkpoint::thinning_root(tag, inode);
    const auto is_dropped = [&](const std::string& one) {
      return path_below(path, join_path(root, one)).has_value();
    };
    const bool is_named =
        tag == path || (!path_below(path, tag) && std::ranges::any_of(record->dropped, is_dropped));
    if (!is_named && !path_below(path, tag)) continue;
    const auto versions = dropped_versions(tree, root, *record);
    if (!versions && is_named) {
      fail(ENOENT,
           "the training state of {} is no longer in the trash, so it stays with only its weights",
           tag);
    }
    // The last of several loose files of one save finds them back already.
    if (!versions || !tree.resolve(tag)) continue;
    tree.edit([&, at = tag](TreeEdit& edit) {
      make_whole(edit, root, is_folder, *record, *versions);
      const std::optional<Inode> left = is_folder ? std::nullopt : edit.resolve(at);
      if (left && edit.xattr(left->ino, kWeightsOnlyAttribute))
        edit.remove_xattr(left->ino, kWeightsOnlyAttribute);
    });
    for (const auto& [back, version] : *versions) restored.push_back(version);
  }
  if (!restored.empty()) tree.sync_names();
  return restored;
}

}  // namespace ckptfs::ops
