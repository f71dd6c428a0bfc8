#include "ops/snapshot.h"

#include <sys/stat.h>

#include <filesystem>
#include <unordered_map>

#include "base/error.h"
#include "base/text.h"
#include "ops/draft.h"
#include "ops/vocabulary.h"

#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

void require_clonable(const IndexView& index, Ino source, Ino directory) {
  if (Tree::is_virtual(source)) fail(EINVAL, "virtual files cannot be shared; copy them with cp");
  if (Tree::is_virtual(directory)) fail(EROFS, "virtual files are read-only");
  if (S_ISDIR(index.get(source).mode) && index.is_within(directory, source)) {
    fail(EINVAL, "a folder cannot be copied into itself; choose a name outside it");
  }
}

Ino clone_tree(TreeEdit& edit, Ino source, NameAt to) {
  require_clonable(edit, source, to.directory);
  std::unordered_map<Ino, Ino> copies;
  std::vector<Inode> folders;
  const auto copy_to = [&](Ino ino, NameAt place) {
    if (copies.contains(ino)) return edit.link(place, copies[ino]);
    const Inode inode = edit.get(ino);
    copies[ino] = edit.copy(place, inode);
    if (S_ISDIR(inode.mode)) folders.push_back(inode);
  };
  copy_to(source, to);
  while (!folders.empty()) {
    const Inode folder = std::move(folders.back());
    folders.pop_back();
    const Ino copy = copies[folder.ino];
    for (const DirectoryEntry& entry : edit.list(folder.ino)) {
      if (!is_draft_name(entry.name)) copy_to(entry.ino, {copy, entry.name});
    }
    // Adding its entries stamped it, and checkpoint rotation goes by that time.
    edit.set_mtime(copy, folder.mtime);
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
std::vector<SnapshotPart> parts_of_snapshot(const IndexView& index, Ino top) {
  std::vector<SnapshotPart> parts{{"", index.parent_of(top), index.get(top)}};
  for (size_t next = 0; next < parts.size(); ++next) {
    if (!S_ISDIR(parts[next].inode.mode)) continue;
    const Ino folder = parts[next].inode.ino;
    for (const DirectoryEntry& entry : index.list(folder)) {
      parts.push_back({join_path(parts[next].path, entry.name), folder, index.get(entry.ino)});
    }
  }
  return parts;
}

void set_parts_frozen(TreeEdit& edit, const std::vector<SnapshotPart>& parts, bool frozen) {
  for (const SnapshotPart& part : parts) edit.set_frozen(part.inode.ino, frozen);
}

bool links_out_of_snapshot(const SnapshotPart& link) {
  const auto target =
      (std::filesystem::path(parent_path(link.path)) / link.inode.target).lexically_normal();
  return target.is_absolute() || (!target.empty() && *target.begin() == "..");
}

SnapshotReport report_on_snapshot(const IndexView& index, const std::string& path,
                                  const std::vector<SnapshotPart>& parts) {
  SnapshotReport report;
  for (const SnapshotPart& part : parts) {
    if (S_ISLNK(part.inode.mode) && links_out_of_snapshot(part)) {
      report.outside_links.push_back(join_path(path, part.path));
    }
    if (!S_ISREG(part.inode.mode)) continue;
    ++report.files;
    report.bytes += part.inode.size;
    if (index.content(part.inode.content).value_or(ContentInfo()).flaw == Flaw::interrupted) {
      report.unfinished.push_back(join_path(path, part.path));
    }
  }
  return report;
}

Provenance snapshot_provenance(const IndexView& index, Ino source, Time now) {
  const Provenance earlier =
      checkpoint::lossy_origin(index, source)
          .value_or(checkpoint::provenance_of(index, source).value_or(Provenance()));
  return {.made_by = std::string(checkpoint::kSnapshotCommand),
          .inputs = {index.path_of(source).value_or("")},
          .lossy = earlier.lossy,
          .note = earlier.note,
          .time = now};
}

Inode whole_snapshot_at(const IndexView& index, NameAt at, const std::string& path) {
  const std::optional<Inode> top = index.lookup(at.directory, at.name);
  if (!top && !path.empty()) fail(ENOENT, "the store has no {}", path);
  if (!top || !top->frozen) {
    fail(EINVAL, "{} is not a frozen snapshot, and --delete removes nothing else; rm does",
         path.empty() ? "the top folder" : path);
  }
  Ino whole = top->ino;
  for (Ino up = at.directory; index.get(up).frozen; up = index.parent_of(up)) whole = up;
  if (whole != top->ino) {
    fail(EROFS, "{} is part of the snapshot {}, which can only be deleted whole", path,
         index.path_of(whole).value_or(""));
  }
  return *top;
}

}  // namespace

Inode clone_into(Tree& tree, Ino source, Ino directory, std::string_view name) {
  Inode copy;
  tree.edit([&](TreeEdit& edit) { copy = edit.get(clone_tree(edit, source, {directory, name})); });
  return copy;
}

SnapshotReport make_snapshot(Tree& tree, const std::string& source, const std::string& path,
                             bool writable) {
  const Inode original = find_path(tree, source);
  if (!S_ISDIR(original.mode) && !S_ISREG(original.mode)) {
    fail(EINVAL, "{} is neither a folder nor a regular file", source);
  }
  // Before any parent is made.
  const Ino above = nearest_folder_above(tree, path).first;
  require_clonable(tree.store().read(), original.ino, above);
  const Destination to = prepare_destination(tree, path);
  SnapshotReport report;
  tree.edit([&](TreeEdit& edit) {
    if (edit.get(original.ino).links == 0) fail(ENOENT, "{} has just been removed", source);
    const Ino top = clone_tree(edit, original.ino, {to.directory, to.name});
    checkpoint::record_provenance(edit, top, snapshot_provenance(edit, original.ino, edit.now()));
    const std::vector<SnapshotPart> parts = parts_of_snapshot(edit, top);
    if (!writable) set_parts_frozen(edit, parts, true);
    report = report_on_snapshot(edit, path, parts);
  });
  tree.sync_names();
  return report;
}

SnapshotReport delete_snapshot(Tree& tree, const std::string& path) {
  const NameAt at{find_path(tree, parent_path(path)).ino, base_name(path)};
  SnapshotReport report;
  tree.edit([&](TreeEdit& edit) {
    const std::vector<SnapshotPart> parts =
        parts_of_snapshot(edit, whole_snapshot_at(edit, at, path).ino);
    report = report_on_snapshot(edit, path, parts);

    set_parts_frozen(edit, parts, false);
    for (auto part = parts.rbegin(); part != parts.rend(); ++part) {
      const NameAt place{part->directory, part->path.empty() ? at.name : base_name(part->path)};
      S_ISDIR(part->inode.mode) ? edit.remove_directory(place) : edit.unlink(place);
    }
    // Open descriptors still reach them, and the trash must give back what was frozen.
    set_parts_frozen(edit, parts, true);
  });
  tree.sync_names();
  return report;
}

void refreeze_snapshot(TreeEdit& edit, const Inode& deleted, Ino restored) {
  if (!deleted.frozen) return;
  const std::optional<Provenance> origin = checkpoint::provenance_of(edit, restored);
  if (origin && origin->made_by == checkpoint::kSnapshotCommand) {
    set_parts_frozen(edit, parts_of_snapshot(edit, restored), true);
  }
}

}  // namespace ckptfs::ops
