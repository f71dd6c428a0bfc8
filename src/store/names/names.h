#pragma once

// The index's `inodes`, `entries` and `xattrs` tables. These functions enforce no POSIX rules,
// but update(), add_entry() and remove_entry() throw EROFS rather than touch a frozen inode.

#include <functional>
#include <optional>

#include "store/index/db.h"
#include "store/inode.h"

namespace ckptfs::names {

// Sizes are as last recorded: a file that is being written may have grown since.
std::optional<Inode> find(Db& db, Ino ino);
// Throws ENOENT.
Inode get(Db& db, Ino ino);
std::optional<Inode> lookup(Db& db, Ino directory, std::string_view name);
std::optional<Inode> resolve(Db& db, std::string_view path);
std::vector<DirectoryEntry> list(Db& db, Ino directory);
bool is_empty(Db& db, Ino directory);

// The folder of the inode's first name; 0 for the root and for an inode with no name.
Ino parent_of(Db& db, Ino ino);
// Whether `ino` is `directory` or lies below it.
bool is_within(Db& db, Ino ino, Ino directory);
// The inode's first path from the root, or nothing if it has no name.
std::optional<std::string> path_of(Db& db, Ino ino);
std::vector<std::string> paths_of(Db& db, Ino ino);
// Visits all that lies below `directory`, each folder before what it holds, with relative paths.
void walk(Db& db, Ino directory,
          const std::function<void(const std::string&, const Inode&)>& visit);

// Returns the new inode's number. It is never frozen.
Ino insert(Db& db, const Inode& inode);
// As insert(), and copies the extended attributes of `inode.ino`.
Ino insert_copy(Db& db, const Inode& inode);
void update(Db& db, const Inode& inode);
void erase(Db& db, Ino ino);
void set_frozen(Db& db, Ino ino, bool frozen);
// Throws EROFS if it is frozen.
void require_thawed(Db& db, Ino ino);

// These keep link counts, and stamp the folder's and the inode's times.
void add_entry(Db& db, Ino directory, std::string_view name, Ino ino, Time now);
void remove_entry(Db& db, Ino directory, std::string_view name, Ino ino, Time now);

std::optional<std::string> xattr(Db& db, Ino ino, std::string_view name);
std::vector<std::string> xattr_names(Db& db, Ino ino);
void set_xattr(Db& db, Ino ino, std::string_view name, std::string_view value);
// False if there was none.
bool remove_xattr(Db& db, Ino ino, std::string_view name);

}  // namespace ckptfs::names
