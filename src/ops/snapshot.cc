#include "ops/snapshot.h"

#include <sys/stat.h>

#include <filesystem>
#include <unordered_map>

#include "base/text.h"
#include "ops/draft.h"
#include "ops/provenance.h"
#include "ops/tree_paths.h"
#include "store/contents/prefix.h"
#include "store/names/names.h"
#include "store/store.h"
#include "vfs/name_changes.h"

namespace ckptfs::ops {
namespace {

Ino insert_sharing(Store& store, Db& db, Inode inode) {
  // A packed content cannot change, so not even its manifest is read.
  if (db.number("SELECT staged OR remote IS NOT NULL FROM contents WHERE id = ?",
                {inode.content}) != 0) {
    inode.content = share_content(db, *store.contents.open(inode.content), Flaw::interrupted);
  }
  return names::insert_copy(db, inode);
}

// Copying a folder's entries stamps it, and checkpoint rotation goes by that time.
void keep_time(Db& db, Ino copy, const Inode& original) {
  Inode inode = names::get(db, copy);
  inode.mtime = original.mtime;
  names::update(db, inode);
}

void require_clonable(Store& store, Db& db, Ino source, Ino directory) {
  if (store.options.read_only) fail(EROFS, "the store is open read-only");
  if (Tree::is_virtual(source)) fail(EINVAL, "virtual files cannot be shared; copy them with cp");
  if (Tree::is_virtual(directory)) fail(EROFS, "virtual files are read-only");
  if (S_ISDIR(names::get(db, source).mode) && names::is_within(db, directory, source)) {
    fail(EINVAL, "a folder cannot be copied into itself; choose a name outside it");
  }
}

Ino clone_tree(Store& store, Db& db, Ino source, name_changes::Name to) {
  require_clonable(store, db, source, to.directory);
  const Time now = store.os().now();
  std::unordered_map<Ino, Ino> copies;
  std::vector<Inode> folders;
  const auto copy_to = [&](Ino ino, name_changes::Name place) {
    Ino& copy = copies[ino];
    if (copy == 0) {
      const Inode inode = names::get(db, ino);
      copy = insert_sharing(store, db, inode);
      if (S_ISDIR(inode.mode)) folders.push_back(inode);
    }
    name_changes::attach(db, place, copy, now);
  };
  copy_to(source, to);
  while (!folders.empty()) {
    const Inode folder = std::move(folders.back());
    folders.pop_back();
    const Ino copy = copies[folder.ino];
    for (const DirectoryEntry& entry : names::list(db, folder.ino)) {
      if (!is_draft_name(entry.name)) copy_to(entry.ino, {copy, entry.name});
    }
    keep_time(db, copy, folder);
  }
  return copies[source];
}

// A name in a snapshot.
struct SnapshotPart {
  std::string path;  // from the snapshot's top, which is ""
  Ino directory = 0;
  Inode inode;
};

// Each folder comes before what it holds.
std::vector<SnapshotPart> parts_of_snapshot(Db& db, Ino top) {
  std::vector<SnapshotPart> parts{{"", names::parent_of(db, top), names::get(db, top)}};
  for (size_t next = 0; next < parts.size(); ++next) {
    if (!S_ISDIR(parts[next].inode.mode)) continue;
    const Ino folder = parts[next].inode.ino;
    for (const DirectoryEntry& entry : names::list(db, folder)) {
      parts.push_back({join_path(parts[next].path, entry.name), folder, names::get(db, entry.ino)});
    }
  }
  return parts;
}

void set_parts_frozen(Db& db, const std::vector<SnapshotPart>& parts, bool frozen) {
  for (const SnapshotPart& part : parts) names::set_frozen(db, part.inode.ino, frozen);
}

bool links_out_of_snapshot(const SnapshotPart& link) {
  const auto target =
      (std::filesystem::path(parent_path(link.path)) / link.inode.target).lexically_normal();
  return target.is_absolute() || (!target.empty() && *target.begin() == "..");
}

SnapshotReport report_on_snapshot(Db& db, const std::string& path,
                                  const std::vector<SnapshotPart>& parts) {
  SnapshotReport report;
  for (const SnapshotPart& part : parts) {
    if (S_ISLNK(part.inode.mode) && links_out_of_snapshot(part)) {
      report.outside_links.push_back(join_path(path, part.path));
    }
    if (!S_ISREG(part.inode.mode)) continue;
    ++report.files;
    report.bytes += part.inode.size;
    const uint64_t flaw = db.number("SELECT flaw FROM contents WHERE id = ?", {part.inode.content});
    if (static_cast<Flaw>(flaw) == Flaw::interrupted) {
      report.unfinished.push_back(join_path(path, part.path));
    }
  }
  return report;
}

Provenance snapshot_provenance(Db& db, Ino source, Time now) {
  const Provenance earlier =
      lossy_origin(db, source).value_or(provenance_of(db, source).value_or(Provenance()));
  return {.made_by = std::string(kSnapshotCommand),
          .inputs = {names::path_of(db, source).value_or("")},
          .lossy = earlier.lossy,
          .note = earlier.note,
          .time = now};
}

// The innermost folder on the way to `path` that exists already.
Ino nearest_folder_above(Tree& tree, std::string_view path) {
  while (true) {
    path = parent_path(path);
    try {
      return find_path(tree, path).ino;
    } catch (const Error& error) {
      if (error.code() != ENOENT || path.empty()) throw;
    }
  }
}

Inode whole_snapshot_at(Db& db, name_changes::Name at, const std::string& path) {
  const std::optional<Inode> top = names::lookup(db, at.directory, at.name);
  if (!top && !path.empty()) fail(ENOENT, "the store has no {}", path);
  if (!top || !top->frozen) {
    fail(EINVAL, "{} is not a frozen snapshot, and --delete removes nothing else; rm does",
         path.empty() ? "the top folder" : path);
  }
  Ino whole = top->ino;
  for (Ino up = at.directory; names::get(db, up).frozen; up = names::parent_of(db, up)) whole = up;
  if (whole != top->ino) {
    fail(EROFS, "{} is part of the snapshot {}, which can only be deleted whole", path,
         names::path_of(db, whole).value_or(""));
  }
  return *top;
}

}  // namespace

Inode clone_into(Tree& tree, Ino source, Ino directory, std::string_view name) {
  Store& store = tree.store();
  Inode copy;
  store.index.write([&](Db& db) {
    copy = names::get(db, clone_tree(store, db, source, {directory, name}));
  });
  return copy;
}

SnapshotReport make_snapshot(Tree& tree, const std::string& source, const std::string& path,
                             bool writable) {
  Store& store = tree.store();
  const Inode original = find_path(tree, source);
  if (!S_ISDIR(original.mode) && !S_ISREG(original.mode)) {
    fail(EINVAL, "{} is neither a folder nor a regular file", source);
  }
  // Before any parent is made.
  const Ino above = nearest_folder_above(tree, path);
  require_clonable(store, *store.index.read(), original.ino, above);
  const Destination to = prepare_destination(tree, path);
  SnapshotReport report;
  store.index.write([&](Db& db) {
    if (names::get(db, original.ino).links == 0) fail(ENOENT, "{} has just been removed", source);
    const Ino top = clone_tree(store, db, original.ino, {to.directory, to.name});
    record_provenance(db, top, snapshot_provenance(db, original.ino, store.os().now()));
    const std::vector<SnapshotPart> parts = parts_of_snapshot(db, top);
    if (!writable) set_parts_frozen(db, parts, true);
    report = report_on_snapshot(db, path, parts);
  });
  tree.sync_names();
  return report;
}

SnapshotReport delete_snapshot(Tree& tree, const std::string& path) {
  Store& store = tree.store();
  if (store.options.read_only) fail(EROFS, "the store is open read-only");
  const name_changes::Name at{find_path(tree, parent_path(path)).ino, base_name(path)};
  SnapshotReport report;
  store.index.write([&](Db& db) {
    const std::vector<SnapshotPart> parts =
        parts_of_snapshot(db, whole_snapshot_at(db, at, path).ino);
    report = report_on_snapshot(db, path, parts);
    const Time now = store.os().now();
    set_parts_frozen(db, parts, false);
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      const auto remove =
          S_ISDIR(part->inode.mode) ? name_changes::remove_directory : name_changes::unlink;
      remove(db, {part->directory, part->path.empty() ? at.name : base_name(part->path)}, now);
    }
    // Open descriptors still reach them, and the trash must give back what was frozen.
    set_parts_frozen(db, parts, true);
  });
  tree.sync_names();
  return report;
}

void refreeze_snapshot(Db& db, const Inode& deleted, Ino restored) {
  if (!deleted.frozen) return;
  const std::optional<Provenance> origin = provenance_of(db, restored);
  if (origin && origin->made_by == kSnapshotCommand) {
    set_parts_frozen(db, parts_of_snapshot(db, restored), true);
  }
}

}  // namespace ckptfs::ops
