#pragma once

// The POSIX rules for changing names, and the history that each change leaves. Each function runs
// inside the caller's transaction and throws the errno that a plain folder would give.

#include "store/index/db.h"
#include "store/inode.h"

namespace ckptfs::name_changes {

struct Name {
  Ino directory = 0;
  std::string_view name;
};

// Gives an inode that the caller has just made its first name.
void attach(Db& db, Name at, Ino ino, Time now);
void link(Db& db, Name at, Ino ino, Time now);
void unlink(Db& db, Name at, Time now);
void remove_directory(Db& db, Name at, Time now);
void rename(Db& db, Name from, Name to, unsigned flags, Time now);

}  // namespace ckptfs::name_changes
