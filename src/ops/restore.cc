#include "ops/restore.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "ops/draft.h"
#include "ops/snapshot.h"
#include "ops/thinning/keeper.h"
#include "ops/thinning/undo.h"
#include "vfs/paths.h"
#include "vfs/trash.h"

namespace ckptfs::ops {
namespace {

using Versions = std::vector<OldVersion>;
// Ordered by path, so a folder comes before what it holds.
using Chosen = std::map<std::string, OldVersion>;

Flaw flaw_of(Store& store, const Inode& inode) {
  return inode.content == 0 ? Flaw::none : store.view(inode.content)->flaw();
}

const OldVersion& numbered(const Versions& own, const std::string& path, uint32_t number) {
  if (number == 0 || number > own.size()) {
    fail(ENOENT, "{} has no version {}; `ckptfs history` lists the {} that it has", path, number,
         own.size());
  }
  return own[number - 1];
}

// An empty file is what a writer leaves that was killed at once, so it comes last.
const OldVersion* newest_complete(const Versions& own) {
  const OldVersion* best = nullptr;
  for (const OldVersion& version : own) {
    const bool is_empty = S_ISREG(version.inode.mode) && version.inode.size == 0;
    if (version.flaw == Flaw::none && (!is_empty || best == nullptr)) best = &version;
  }
  return best;
}

// What was removed together with a folder.
Chosen swept_with(Store& store, const OldVersion& folder, const Versions& all) {
  const HistoryEntry top{folder.row, folder.path, folder.inode.ino, folder.retired};
  std::set<uint64_t> rows;
  for (const HistoryEntry& entry : removed_together(store.read(), top)) rows.insert(entry.id);
  Chosen chosen;
  for (const OldVersion& version : all) {
    if (rows.contains(version.row)) chosen.emplace(version.path, version);
  }
  return chosen;
}

// For a folder that still exists: what is missing or incomplete in it, and if asked the previous
// version of each file that was overwritten.
Chosen mend_or_roll_back(Tree& tree, const std::string& folder, const Versions& all,
                         const RestoreOptions& options) {
  std::map<std::string, Versions> by_path;
  for (const OldVersion& version : all) by_path[version.path].push_back(version);
  by_path.erase(folder);
  Chosen lost;
  Chosen overwritten;
  for (const auto& [path, own] : by_path) {
    const OldVersion* best = newest_complete(own);
    if (best == nullptr) continue;
    const std::optional<Inode> now = tree.resolve(path);
    if (now && !(S_ISREG(now->mode) && S_ISREG(best->inode.mode))) continue;
    const bool is_lost = !now || now->size == 0 || flaw_of(tree.store(), *now) != Flaw::none;
    (is_lost ? lost : overwritten).emplace(path, *best);
  }
  // A copy under a new name replaces nothing, and so needs no asking.
  if (options.rolls_back || (lost.empty() && options.to)) lost.merge(overwritten);
  if (lost.empty() && !overwritten.empty()) {
    fail(EEXIST,
         "{} lacks nothing, and is left as it is. --roll-back replaces its overwritten files with "
         "their previous versions",
         folder.empty() ? "the top folder" : folder);
  }
  return lost;
}

Chosen choose(Tree& tree, const std::string& path, const RestoreOptions& options) {
  const Versions all = old_versions(tree, path);
  Versions own = all;
  std::erase_if(own, [&](const OldVersion& version) { return version.path != path; });
  const std::optional<Inode> now = tree.resolve(path);
  if (now && S_ISDIR(now->mode) && !options.version && (own.empty() || !options.to)) {
    return mend_or_roll_back(tree, path, all, options);
  }
  const OldVersion* version =
      options.version ? &numbered(own, path, *options.version) : newest_complete(own);
  if (version == nullptr && !own.empty()) {
    fail(ENOENT, "no old version of {} is complete; pick one with --version", path);
  }
  if (version == nullptr) return {};
  return S_ISDIR(version->inode.mode) ? swept_with(tree.store(), *version, all)
                                      : Chosen{{path, *version}};
}

// A remote's collection does not know of this store's history.
void require_bytes_on_remote(Store& store, const OldVersion& version) {
  if (version.inode.content == 0) return;
  const auto view = store.view(version.inode.content);
  try {
    if (!view->is_remote() || !view->is_in_doubt()) return;
    for (uint64_t offset = 0; offset < view->size(); offset += kMiB) {
      view->read_slices(offset, kMiB, nullptr);
    }
  } catch (const Error& error) {
    if (error.code() == EREMOTEIO) return;  // It may well be there.
    if (!error.is_damage()) throw;
    fail(ENODATA, "{} was only on a remote, which no longer has it", version.path);
  }
}

void put_back(TreeEdit& edit, const OldVersion& version, bool in_place) {
  if (edit.former_paths_of(version.inode.ino).empty())
    fail(ENOENT, "{} has just expired", version.path);
  if (version.path.empty())
    fail(EEXIST, "the top folder already exists; name a new path inside it");
  const NameAt place{edit.make_folders(kRootIno, parent_path(version.path)),
                     base_name(version.path)};
  if (const std::optional<Inode> present = edit.lookup(place.directory, place.name)) {
    if (!in_place || S_ISDIR(present->mode) || S_ISDIR(version.inode.mode)) {
      fail(EEXIST, "{} already exists; restore to a new path with --to", version.path);
    }
    edit.vacate(place, present->size != 0);
  }
  edit.copy(place, edit.get(version.inode.ino), true);
  if (in_place) edit.note_restored(version.path, version.row);
}

OldVersion copy_kept_weights(Tree& tree, const std::string& kept,
                             const std::optional<std::string>& to) {
  const std::string path = to.value_or(join_path(parent_path(parent_path(kept)), base_name(kept)));
  if (!to && tree.resolve(path))
    fail(EEXIST, "{} already exists; restore to a new path with --to", path);
  const Destination place = prepare_destination(tree, path);
  const Inode copy = clone_into(tree, find_path(tree, kept).ino, place.directory, place.name);
  tree.sync_names();
  return {.path = path, .inode = copy, .is_kept_weights = true};
}

Versions put_all_back(Tree& tree, const std::string& path, Chosen chosen,
                      const RestoreOptions& options) {
  backdate_folders(chosen);
  Versions restored;
  for (auto& [old_path, version] : chosen) {
    require_bytes_on_remote(tree.store(), version);
    const size_t kept = std::min(old_path.size(), path.empty() ? 0 : path.size() + 1);
    if (options.to) version.path = join_path(*options.to, old_path.substr(kept));
    restored.push_back(version);
  }
  tree.edit([&](TreeEdit& edit) {
    const auto ino_of = [&](const OldVersion& version) {
      return edit.resolve(version.path).value().ino;
    };
    for (const OldVersion& version : restored) put_back(edit, version, !options.to);
    for (const OldVersion& version : restored) edit.set_mtime(ino_of(version), version.inode.mtime);
    for (const OldVersion& version : restored)
      refreeze_snapshot(edit, version.inode, ino_of(version));
  });
  tree.sync_names();
  return restored;
}

}  // namespace

std::vector<OldVersion> old_versions(Tree& tree, const std::string& path) {
  Store& store = tree.store();
  Versions versions;
  {
    const IndexView index = store.read();
    for (const auto& entries : {index.history_at(path), index.history_below(path)}) {
      for (const HistoryEntry& entry : entries) {
        const bool follows = !versions.empty() && versions.back().path == entry.path;
        versions.push_back(
            {.path = entry.path,
             .number = follows ? versions.back().number + 1 : 1,
             .row = entry.id,
             .inode = index.get(entry.ino),
             .retired = entry.retired,
             .deleted = entry.deleted,
             .expires = entry.trashed == 0 ? 0 : entry.trashed + store.retention().trash});
      }
    }
  }
  std::erase_if(versions, [&](OldVersion& version) {
    try {
      version.flaw = flaw_of(store, version.inode);
      return false;
    } catch (const Error& error) {
      if (error.code() != ENOENT) throw;
      return true;  // It expired meanwhile.
    }
  });
  return versions;
}

std::vector<OldVersion> restore(Tree& tree, const std::string& path,
                                const RestoreOptions& options) {
  if (options.to && tree.resolve(*options.to)) {
    fail(EEXIST, "{} already exists; choose a new name, or remove it first", *options.to);
  }
  if (base_name(parent_path(path)) == kHistoryName && !options.version) {
    if (const std::optional<Inode> shown = tree.resolve(path)) {
      if (!Tree::is_virtual(shown->ino)) return {copy_kept_weights(tree, path, options.to)};
      return restore(tree, join_path(parent_path(parent_path(path)), base_name(path)), options);
    }
  }
  if (!options.to && !options.version && !options.rolls_back) {
    if (Versions undone = undo_thinning(tree, path); !undone.empty()) return undone;
  }
  Chosen chosen = choose(tree, path, options);
  if (!chosen.empty()) return put_all_back(tree, path, std::move(chosen), options);
  const std::optional<std::string> kept = kept_weights_of(tree, path);
  if (!kept || (!options.to && tree.resolve(path))) {
    fail(ENOENT, "there is nothing to restore at {}; `ckptfs history` lists what is still kept",
         path.empty() ? "the top folder" : path);
  }
  const bool is_folder = S_ISDIR(find_path(tree, *kept).mode);
  return {copy_kept_weights(tree, *kept, !options.to && is_folder ? path : options.to)};
}

}  // namespace ckptfs::ops
