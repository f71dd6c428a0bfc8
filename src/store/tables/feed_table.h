#pragma once

// What only the store asks of the index's `feed` table. IndexView and Transaction have the rest.

#include "store/index/db.h"

namespace ckptfs::feed_table {

// Gives every name of a format 1 index its entry. It does nothing the second time.
void fill_once(Db& db);
// Folds old removals and renames that no remote waits for into the puts before them.
void trim(Db& db);

}  // namespace ckptfs::feed_table
