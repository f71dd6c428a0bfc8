#include "ops/restore.h"

#include <sys/stat.h>

#include <algorithm>
#include <map>

#include "base/text.h"
#include "ops/draft.h"
#include "ops/snapshot.h"
#include "store/names/history.h"
#include "store/names/names.h"
#include "store/store.h"
#include "vfs/name_changes.h"

namespace ckptfs::ops {
namespace {

// Deletions that follow one another this closely are taken for one `rm -r`.
constexpr Time kSweepGap = 10 * kSecond;

using Versions = std::vector<OldVersion>;
// Ordered by path, so a folder comes before what it holds.
using Chosen = std::map<std::string, OldVersion>;

Flaw flaw_of(Store& store, const Inode& inode) {
  return inode.content == 0 ? Flaw::none : store.contents.open(inode.content)->flaw();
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
Chosen swept_with(const OldVersion& folder, Versions below) {
  std::ranges::sort(below, std::greater(), &OldVersion::row);
  Chosen chosen{{folder.path, folder}};
  Time earliest = folder.retired;
  for (const OldVersion& version : below) {
    if (!version.deleted || version.row >= folder.row) continue;
    if (version.path == folder.path || earliest - version.retired > kSweepGap) break;
    earliest = version.retired;
    const auto parent = chosen.find(std::string(parent_path(version.path)));
    if (parent != chosen.end() && S_ISDIR(parent->second.inode.mode)) {
      chosen.emplace(version.path, version);
    }
  }
  return chosen;
}

// For a folder that still exists: what is missing or incomplete in it, or, if nothing is, the
// previous version of each file that was overwritten.
Chosen mend_or_roll_back(Tree& tree, const std::string& folder, const Versions& all) {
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
  return lost.empty() ? overwritten : lost;
}

Chosen choose(Tree& tree, const std::string& path, const RestoreOptions& options) {
  const Versions all = old_versions(tree, path);
  Versions own = all;
  std::erase_if(own, [&](const OldVersion& version) { return version.path != path; });
  const std::optional<Inode> now = tree.resolve(path);
  if (now && S_ISDIR(now->mode) && !options.version && (own.empty() || !options.to)) {
    return mend_or_roll_back(tree, path, all);
  }
  const OldVersion* version =
      options.version ? &numbered(own, path, *options.version) : newest_complete(own);
  if (version == nullptr && !own.empty()) {
    fail(ENOENT, "no old version of {} is complete; pick one with --version", path);
  }
  if (version == nullptr) return {};
  return S_ISDIR(version->inode.mode) ? swept_with(*version, all) : Chosen{{path, *version}};
}

// Removing a folder's files stamped it, and checkpoint rotation goes by that time.
void backdate_folders(Chosen& chosen) {
  std::map<std::string, Time> newest_inside;
  for (auto item = chosen.end(); item != chosen.begin();) {
    --item;  // Backwards, so a folder comes after what it holds.
    Inode& inode = item->second.inode;
    if (newest_inside.contains(item->first)) inode.mtime = newest_inside[item->first];
    Time& parent = newest_inside[std::string(parent_path(item->first))];
    parent = std::max(parent, inode.mtime);
  }
}

name_changes::Name place_for(Db& db, std::string_view path, Time now) {
  std::vector<std::string_view> parts = split(path, '/');
  if (parts.empty()) fail(EEXIST, "the top folder already exists; name a new path inside it");
  Ino directory = kRootIno;
  for (const std::string_view name : std::span(parts).first(parts.size() - 1)) {
    if (!names::lookup(db, directory, name)) {
      const NewNode folder = own_node(S_IFDIR | 0755);
      const Inode made{.mode = folder.mode, .uid = folder.uid, .gid = folder.gid, .atime = now};
      name_changes::attach(db, {directory, name}, names::insert(db, made), now);
    }
    directory = names::lookup(db, directory, name).value().ino;
  }
  return {directory, parts.back()};
}

void put_back(Store& store, Db& db, const OldVersion& version, bool in_place, Time now) {
  if (db.number("SELECT 1 FROM history WHERE id = ?", {version.row}) == 0) {
    fail(ENOENT, "{} has just expired", version.path);
  }
  const name_changes::Name place = place_for(db, version.path, now);
  if (const std::optional<Inode> present = names::lookup(db, place.directory, place.name)) {
    if (!in_place || S_ISDIR(present->mode) || S_ISDIR(version.inode.mode)) {
      fail(EEXIST, "{} already exists; restore to a new path with --to", version.path);
    }
    names::remove_entry(db, place.directory, place.name, present->ino, now);
    if (present->size != 0) history::note_overwritten(db, version.path, present->ino, now);
  }
  const Inode old = names::get(db, version.inode.ino);
  if (old.content != 0) store.contents.open(old.content)->seal(db);
  name_changes::attach(db, place, names::insert_copy(db, old), now);
  if (in_place) history::note_restored(db, version.path, version.row);
}

}  // namespace

std::vector<OldVersion> old_versions(Tree& tree, const std::string& path) {
  Store& store = tree.store();
  Versions versions;
  {
    const auto db = store.index.read();
    for (const auto& entries : {history::at(*db, path), history::below(*db, path)}) {
      for (const history::Entry& entry : entries) {
        const bool follows = !versions.empty() && versions.back().path == entry.path;
        versions.push_back(
            {.path = entry.path,
             .number = follows ? versions.back().number + 1 : 1,
             .row = entry.id,
             .inode = names::get(*db, entry.ino),
             .retired = entry.retired,
             .deleted = entry.deleted,
             .expires = entry.trashed == 0 ? 0 : entry.trashed + store.retention.trash});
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
  Chosen chosen = choose(tree, path, options);
  if (chosen.empty()) {
    fail(ENOENT, "there is nothing to restore at {}; `ckptfs history` lists what is still kept",
         path.empty() ? "the top folder" : path);
  }
  backdate_folders(chosen);
  Versions restored;
  for (auto& [old_path, version] : chosen) {
    const size_t kept = std::min(old_path.size(), path.empty() ? 0 : path.size() + 1);
    if (options.to) version.path = join_path(*options.to, old_path.substr(kept));
    restored.push_back(version);
  }
  Store& store = tree.store();
  store.index.write([&](Db& db) {
    const Time now = store.os().now();
    for (const OldVersion& version : restored) put_back(store, db, version, !options.to, now);
    for (const OldVersion& version : restored) {
      Inode inode = names::resolve(db, version.path).value();
      inode.mtime = version.inode.mtime;
      names::update(db, inode);
    }
    for (const OldVersion& version : restored) {
      refreeze_snapshot(db, version.inode, names::resolve(db, version.path).value().ino);
    }
  });
  tree.sync_names();
  return restored;
}

}  // namespace ckptfs::ops
