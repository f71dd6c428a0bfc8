#include "store/names/history.h"

#include <fmt/core.h>

#include "store/names/names.h"

namespace ckptfs::history {
namespace {

std::vector<Entry> entries(Rows rows) {
  std::vector<Entry> found;
  while (rows.next()) {
    found.push_back({rows.number(0), rows.text(1), rows.number(2), rows.signed_number(3),
                     rows.number(4) != 0, rows.signed_number(5)});
  }
  return found;
}

}  // namespace

void note_overwritten(Db& db, std::string_view path, Ino ino, Time now) {
  db.run("INSERT INTO history VALUES (NULL, ?, ?, ?, 0, 0)", {path, ino, now});
}

void note_deleted(Db& db, std::string_view path, Ino ino, Time now) {
  db.run("UPDATE history SET trashed = ? WHERE path = ? AND trashed = 0", {now, path});
  db.run("INSERT INTO history VALUES (NULL, ?, ?, ?3, 1, ?3)", {path, ino, now});
}

void note_restored(Db& db, std::string_view path, uint64_t id) {
  db.run("DELETE FROM history WHERE id = ?", {id});
  db.run("UPDATE history SET trashed = 0 WHERE path = ? AND NOT deleted", {path});
}

void note_renamed(Db& db, std::string_view from, std::string_view to, bool is_directory) {
  for (const Entry& entry : is_directory ? below(db, from) : at(db, from)) {
    if (!is_directory && entry.trashed != 0) continue;
    db.run("UPDATE history SET path = ? WHERE id = ?",
           {fmt::format("{}{}", to, entry.path.substr(from.size())), entry.id});
  }
}

std::vector<Entry> at(Db& db, std::string_view path) {
  return entries(db.query("SELECT * FROM history WHERE path = ? ORDER BY id", {path}));
}

std::vector<Entry> below(Db& db, std::string_view directory) {
  if (directory.empty()) return entries(db.query("SELECT * FROM history ORDER BY path, id"));
  // '0' is the character after '/'.
  return entries(db.query("SELECT * FROM history WHERE path > ? AND path < ? ORDER BY path, id",
                          {fmt::format("{}/", directory), fmt::format("{}0", directory)}));
}

std::optional<std::string> path_of_content(Db& db, ContentId content) {
  const std::vector<Ino> holders =
      db.numbers("SELECT id FROM inodes WHERE content = ? ORDER BY links = 0, id", {content});
  for (const Ino ino : holders) {
    if (std::optional<std::string> path = names::path_of(db, ino)) return path;
    Rows row = db.query("SELECT path FROM history WHERE inode = ?", {ino});
    if (row.next()) return row.text(0);
  }
  return std::nullopt;
}

}  // namespace ckptfs::history
