#include "ops/snapshot.h"

#include <sys/stat.h>

#include <unordered_map>

#include "store/contents/prefix.h"
#include "store/names/names.h"
#include "store/store.h"
#include "vfs/name_changes.h"

namespace ckptfs::ops {
namespace {

Ino insert_sharing(Store& store, Db& db, Inode inode) {
  // A packed content cannot change, so not even its manifest is read.
  if (db.number("SELECT staged FROM contents WHERE id = ?", {inode.content}) != 0) {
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

Ino clone_tree(Store& store, Db& db, Ino source, name_changes::Name to) {
  if (Tree::is_virtual(source)) fail(EINVAL, "virtual files cannot be shared; copy them with cp");
  if (Tree::is_virtual(to.directory)) fail(EROFS, "virtual files are read-only");
  if (names::is_within(db, to.directory, source) && S_ISDIR(names::get(db, source).mode)) {
    fail(EINVAL, "a folder cannot be copied into itself; choose a name outside it");
  }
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
      copy_to(entry.ino, {copy, entry.name});
    }
    keep_time(db, copy, folder);
  }
  return copies[source];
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

}  // namespace ckptfs::ops
