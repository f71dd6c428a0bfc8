#pragma once

// The index's `history` table: what used to be at a path. Each row keeps an inode alive.

#include <optional>

#include "store/index/db.h"
#include "store/inode.h"

namespace ckptfs::history {

struct Entry {
  uint64_t id = 0;
  std::string path;
  Ino ino = 0;
  Time retired = 0;      // when it left the path
  bool deleted = false;  // rather than overwritten
  Time trashed = 0;      // when its time in the trash began; 0 while it is a kept version
};

void note_overwritten(Db& db, std::string_view path, Ino ino, Time now);
// The path's older versions go to the trash with it.
void note_deleted(Db& db, std::string_view path, Ino ino, Time now);
// Row `id` is back at its path, so the path's older versions leave the trash.
void note_restored(Db& db, std::string_view path, uint64_t id);
// A file's versions follow it to its new name, and a folder takes along all history below it.
void note_renamed(Db& db, std::string_view from, std::string_view to, bool is_directory);

// Ordered by path, then oldest first.
std::vector<Entry> at(Db& db, std::string_view path);
std::vector<Entry> below(Db& db, std::string_view directory);

// The path that a content has now, or else the last that it had.
std::optional<std::string> path_of_content(Db& db, ContentId content);

}  // namespace ckptfs::history
