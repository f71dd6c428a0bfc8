#pragma once

// What only the store asks of the index's `inodes`, `entries`, `xattrs` and `history` tables.
// IndexView and Transaction have the rest.

#include "store/index/db.h"
#include "store/inode.h"

namespace ckptfs::names_table {

void insert_root(Db& db, Time now);
// The inodes that have no name and are not in the history.
std::vector<Ino> nameless(Db& db);
uint64_t count(Db& db);
void erase_if_nameless(Db& db, Ino ino);
// When the oldest trash that is not held went there, or 0.
Time oldest_trash(Db& db);

}  // namespace ckptfs::names_table
