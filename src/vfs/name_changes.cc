#include "vfs/name_changes.h"

#include <sys/stat.h>

#include <climits>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "store/names/history.h"
#include "store/names/names.h"
#include "vfs/virtual_node.h"

namespace ckptfs::name_changes {
namespace {

// What is at a name that is about to change, if anything.
std::optional<Inode> occupant(Db& db, Name at) {
  if (at.name.size() > NAME_MAX) fail(ENAMETOOLONG, "the name {} is too long", at.name);
  if (at.name.empty() || at.name == "." || at.name == ".." ||
      at.name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    fail(EINVAL, "\"{}\" cannot name a file", at.name);
  }
  if (is_hidden_name(at.name)) fail(EROFS, "the name {} is kept for a read-only folder", at.name);
  const Inode directory = names::get(db, at.directory);
  if (!S_ISDIR(directory.mode)) fail(ENOTDIR, "the place for {} is not a folder", at.name);
  if (directory.links == 0) fail(ENOENT, "the folder for {} has been removed", at.name);
  return names::lookup(db, at.directory, at.name);
}

Inode existing(Db& db, Name at) {
  std::optional<Inode> inode = occupant(db, at);
  if (!inode) fail(ENOENT, "{} does not exist", at.name);
  return std::move(*inode);
}

std::string path_at(Db& db, Name at) {
  return join_path(names::path_of(db, at.directory).value_or(""), at.name);
}

// Whether `inode` may be removed, or replaced, by an operation on a folder or on a file.
void require_removable(Db& db, const Inode& inode, std::string_view name, bool as_directory) {
  names::require_thawed(db, inode.ino);
  if (!as_directory && S_ISDIR(inode.mode)) fail(EISDIR, "{} is a folder", name);
  if (as_directory && !S_ISDIR(inode.mode)) fail(ENOTDIR, "{} is not a folder", name);
  if (as_directory && !names::is_empty(db, inode.ino)) fail(ENOTEMPTY, "{} is not empty", name);
}

void move_to_trash(Db& db, Name at, bool as_directory, Time now) {
  const Inode inode = existing(db, at);
  require_removable(db, inode, at.name, as_directory);
  names::remove_entry(db, at.directory, at.name, inode.ino, now);
  history::note_deleted(db, path_at(db, at), inode.ino, now);
}

void require_outside(Db& db, const Inode& moved, Name to) {
  if (S_ISDIR(moved.mode) && names::is_within(db, to.directory, moved.ino)) {
    fail(EINVAL, "a folder cannot be moved into itself");
  }
}

// History stays with the paths.
void exchange(Db& db, Name first, Name second, Time now) {
  const Inode one = existing(db, first);
  const Inode other = existing(db, second);
  if (one.ino == other.ino) return;
  require_outside(db, one, second);
  require_outside(db, other, first);
  names::remove_entry(db, first.directory, first.name, one.ino, now);
  names::remove_entry(db, second.directory, second.name, other.ino, now);
  names::add_entry(db, first.directory, first.name, other.ino, now);
  names::add_entry(db, second.directory, second.name, one.ino, now);
}

}  // namespace

void attach(Db& db, Name at, Ino ino, Time now) {
  if (occupant(db, at)) fail(EEXIST, "{} already exists", at.name);
  names::add_entry(db, at.directory, at.name, ino, now);
}

void link(Db& db, Name at, Ino ino, Time now) {
  const Inode inode = names::get(db, ino);
  if (inode.links == 0) fail(ENOENT, "the file to link to has been removed");
  attach(db, at, ino, now);
  if (S_ISDIR(inode.mode)) fail(EPERM, "a folder cannot have a second name");
}

void unlink(Db& db, Name at, Time now) {
  move_to_trash(db, at, false, now);
}

void remove_directory(Db& db, Name at, Time now) {
  move_to_trash(db, at, true, now);
}

void rename(Db& db, Name from, Name to, unsigned flags, Time now) {
  if (flags == RENAME_EXCHANGE) return exchange(db, from, to, now);
  if (flags != 0 && flags != RENAME_NOREPLACE) fail(EINVAL, "unsupported rename flags");
  const Inode moved = existing(db, from);
  const std::optional<Inode> replaced = occupant(db, to);
  if (replaced && flags == RENAME_NOREPLACE) fail(EEXIST, "{} already exists", to.name);
  if (replaced && replaced->ino == moved.ino) return;
  require_outside(db, moved, to);
  if (replaced) {
    if (S_ISDIR(replaced->mode) && names::is_within(db, from.directory, replaced->ino)) {
      fail(ENOTEMPTY, "{} is not empty", to.name);
    }
    require_removable(db, *replaced, to.name, S_ISDIR(moved.mode));
    names::remove_entry(db, to.directory, to.name, replaced->ino, now);
  }
  names::remove_entry(db, from.directory, from.name, moved.ino, now);
  names::add_entry(db, to.directory, to.name, moved.ino, now);

  const std::string path = path_at(db, to);
  history::note_renamed(db, path_at(db, from), path, S_ISDIR(moved.mode));
  if (replaced && replaced->content != 0) history::note_overwritten(db, path, replaced->ino, now);
}

}  // namespace ckptfs::name_changes
