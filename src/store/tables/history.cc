// The index's `history` table: what used to be at a path.

#include <fmt/core.h>

#include "store/index/db.h"
#include "store/transaction.h"

namespace ckptfs {
namespace {

// The bits of the column `deleted`.
constexpr uint64_t kDeletedBit = 1;
constexpr uint64_t kHeldRowBit = 2;

uint64_t held_bit(Db& db, std::string_view path, bool may_hold) {
  return may_hold && !is_in_draft(path) && db.setting("keep_weights") != 0 ? kHeldRowBit : 0;
}

std::vector<HistoryEntry> history_entries(Rows rows) {
  std::vector<HistoryEntry> found;
  while (rows.next()) {
    found.push_back({rows.number(0), rows.text(1), rows.number(2), rows.signed_number(3),
                     (rows.number(4) & kDeletedBit) != 0, rows.signed_number(5),
                     (rows.number(4) & kHeldRowBit) != 0});
  }
  return found;
}

}  // namespace

void Transaction::note_overwritten(std::string_view path, Ino ino, Time now) {
  db_.run("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, 0)",
          {path, ino, now, held_bit(db_, path, holds_history_)});
}

void Transaction::note_deleted(std::string_view path, Ino ino, Time now) {
  db_.run("UPDATE history SET trashed = ? WHERE path = ? AND trashed = 0", {now, path});
  db_.run("INSERT INTO history VALUES (NULL, ?, ?, ?3, ?4, ?3)",
          {path, ino, now, kDeletedBit | held_bit(db_, path, holds_history_)});
}

void Transaction::note_restored(std::string_view path, uint64_t id) {
  db_.run("DELETE FROM history WHERE id = ?", {id});
  db_.run("UPDATE history SET trashed = 0 WHERE path = ? AND NOT deleted & 1", {path});
}

void Transaction::note_renamed(std::string_view from, std::string_view to, bool is_directory) {
  for (const HistoryEntry& entry : is_directory ? history_below(from) : history_at(from)) {
    if (!is_directory && entry.trashed != 0) continue;
    db_.run("UPDATE history SET path = ? WHERE id = ?",
            {fmt::format("{}{}", to, entry.path.substr(from.size())), entry.id});
  }
}

std::vector<HistoryEntry> IndexView::history_at(std::string_view path) const {
  return history_entries(db_.query("SELECT * FROM history WHERE path = ? ORDER BY id", {path}));
}

std::vector<HistoryEntry> IndexView::history_below(std::string_view directory) const {
  if (directory.empty())
    return history_entries(db_.query("SELECT * FROM history ORDER BY path, id"));
  // '0' is the character after '/'.
  return history_entries(
      db_.query("SELECT * FROM history WHERE path > ? AND path < ? ORDER BY path, id",
                {fmt::format("{}/", directory), fmt::format("{}0", directory)}));
}

std::vector<HistoryEntry> IndexView::held_history() const {
  return history_entries(db_.query("SELECT * FROM history WHERE deleted >= 2 ORDER BY id"));
}

std::vector<std::string> IndexView::former_paths_of(Ino ino) const {
  std::vector<std::string> paths;
  for (Rows rows = db_.query("SELECT path FROM history WHERE inode = ?", {ino}); rows.next();) {
    paths.push_back(rows.text(0));
  }
  return paths;
}

std::optional<std::string> IndexView::path_of_content(ContentId id) const {
  for (const Ino ino : holders_of(id)) {
    if (std::optional<std::string> path = path_of(ino)) return path;
    if (const auto former = former_paths_of(ino); !former.empty()) return former.front();
  }
  return std::nullopt;
}

void Transaction::forget(const HistoryEntry& entry) {
  db_.run("DELETE FROM history WHERE id = ? AND trashed = ? AND deleted < 2",
          {entry.id, entry.trashed});
}

void Transaction::release_history(uint64_t id) {
  db_.run("UPDATE history SET deleted = deleted & 1 WHERE id = ?", {id});
}

void Transaction::move_to_trash(const HistoryEntry& entry, Time now) {
  db_.run("UPDATE history SET trashed = ? WHERE id = ?", {now, entry.id});
}

}  // namespace ckptfs
