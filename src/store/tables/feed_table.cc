#include "store/tables/feed_table.h"

#include <sys/stat.h>

#include <algorithm>
#include <random>

#include "base/error.h"
#include "base/hash.h"
#include "base/subpath.h"
#include "base/text.h"
#include "store/transaction.h"

namespace ckptfs {
namespace {

using Kind = FeedEntry::Kind;
using Start = FeedEntry::Start;

// A store that has no remote yet keeps this many removals and renames for its first push.
constexpr uint64_t kKeptNameChanges = 10'000;

std::vector<FeedEntry> feed_entries(Rows rows) {
  std::vector<FeedEntry> found;
  while (rows.next()) {
    found.push_back({rows.number(1), static_cast<Kind>(rows.number(2)), rows.signed_number(3),
                     rows.text(4), rows.text(5), rows.number(6) != 0, rows.number(7),
                     rows.number(8), static_cast<Start>(rows.number(9)), rows.signed_number(10),
                     rows.signed_number(11), rows.number(12), rows.number(13)});
  }
  return found;
}

void erase_feed_entry(Db& db, uint64_t key) {
  db.run("DELETE FROM feed WHERE key = ?", {key});
}

void insert_feed_entry(Db& db, FeedEntry entry) {
  thread_local std::mt19937_64 random = [] {
    std::random_device device;
    std::seed_seq seed{device(), device(), device(), device()};
    return std::mt19937_64(seed);
  }();
  if (entry.key != 0) erase_feed_entry(db, entry.key);
  while (entry.key == 0) entry.key = random();
  db.run("INSERT INTO feed VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
         {entry.key, static_cast<int>(entry.kind), entry.time, entry.path, entry.target,
          entry.is_folder, entry.source, entry.ino, static_cast<int>(entry.start), entry.saved,
          entry.revised, entry.base, entry.holder});
}

uint64_t base_for_successor_of(const std::vector<FeedEntry>& entries) {
  if (entries.empty()) return 0;
  return entries.back().source != 0 ? entries.back().key : entries.back().base;
}

}  // namespace

std::vector<FeedEntry> IndexView::feed(Time after) const {
  if (db_.setting("has_feed") == 0) {
    fail(EROFS, "the store is of format 1; a command run by its owner brings it up to date");
  }
  return feed_entries(db_.query("SELECT * FROM feed WHERE time > ? ORDER BY time", {after}));
}

std::optional<FeedEntry> IndexView::feed_entry(uint64_t key) const {
  const auto found = feed_entries(db_.query("SELECT * FROM feed WHERE key = ?", {key}));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::optional<FeedEntry> IndexView::last_rename_to(std::string_view path) const {
  const auto found = feed_entries(
      db_.query("SELECT * FROM feed WHERE kind = ? AND target = ? ORDER BY time DESC LIMIT 1",
                {static_cast<int>(Kind::rename), path}));
  return found.empty() ? std::nullopt : std::optional(found.front());
}

std::vector<FeedEntry> IndexView::puts_of(Ino ino) const {
  return feed_entries(db_.query("SELECT * FROM feed WHERE inode = ? ORDER BY time", {ino}));
}

std::vector<KnownRemote> IndexView::known_remotes() const {
  std::vector<KnownRemote> found;
  if (db_.setting("has_feed") == 0) return found;
  for (Rows rows = db_.query("SELECT * FROM remotes"); rows.next();) {
    found.push_back({rows.number(0), rows.text(1), rows.signed_number(2)});
  }
  return found;
}

void Transaction::set_known_remote(const KnownRemote& remote) {
  db_.run("DELETE FROM remotes WHERE id = ?", {remote.id});
  db_.run("INSERT INTO remotes VALUES (?, ?, ?)", {remote.id, remote.url, remote.sent_until});
}

Time Transaction::feed_time(Time now) const {
  const auto last = static_cast<Time>(db_.number("SELECT max(time) FROM feed"));
  return std::max({now, last + 1, static_cast<Time>(db_.setting("feed_floor")) + 1});
}

void Transaction::raise_feed_time(Time seen) {
  if (seen > static_cast<Time>(db_.setting("feed_floor"))) db_.set_setting("feed_floor", seen);
}

void Transaction::record(FeedEntry entry, Time now) {
  if (is_in_draft(entry.path)) return;
  entry.time = feed_time(now);
  entry.holder = entry.source;
  if (entry.kind == Kind::put && entry.saved == 0) entry.saved = entry.revised = entry.time;
  insert_feed_entry(db_, std::move(entry));
}

void Transaction::record_rename(FeedEntry entry, Ino moved, Ino replaced, Time now) {
  const bool leaves_draft = is_in_draft(entry.path);
  if (is_in_draft(entry.target)) {
    // As `rm -r` would, since a folder's removal alone stands for rmdir.
    walk(moved, [&](const std::string& path, const Inode& inode) {
      record({.kind = Kind::remove,
              .path = join_path(entry.path, path),
              .is_folder = S_ISDIR(inode.mode)},
             now);
    });
    return record({.kind = Kind::remove, .path = entry.path, .is_folder = entry.is_folder}, now);
  }
  if (leaves_draft) {
    record({.path = entry.target, .is_folder = entry.is_folder, .ino = moved}, now);
    walk(moved, [&](const std::string& path, const Inode& inode) {
      record({.path = join_path(entry.target, path),
              .is_folder = S_ISDIR(inode.mode),
              .ino = inode.ino},
             now);
    });
    return;
  }
  entry.base = replaced != 0 ? base_for_successor_of(puts_of(replaced)) : 0;
  // Writing a file beside another and renaming it over that is how programs overwrite. Counting it
  // as such keeps a file that is replaced every second from filling the feed with renames.
  std::vector<FeedEntry> own = puts_of(moved);
  if (replaced == 0 || entry.is_folder || entry.source != 0 || own.size() != 1 ||
      own[0].path != entry.path || own[0].start != Start::fresh || own[0].holder != 0) {
    return record(std::move(entry), now);
  }
  record({.key = own[0].key,
          .path = entry.target,
          .ino = moved,
          .start = Start::overwritten,
          .base = entry.base},
         now);
}

void Transaction::record_new_version(Ino ino, Ino old_version, Time now) {
  const std::vector<FeedEntry> before = puts_of(ino);
  Start start = old_version != 0 ? Start::overwritten : Start::appended;
  if (old_version != 0) {
    db_.run("UPDATE feed SET inode = ? WHERE inode = ?", {old_version, ino});
  } else {
    // With no bytes yet, this goes on with what made or emptied the file.
    if (get(ino).size == 0 && !before.empty() && before.back().holder == 0)
      start = before.back().start;
    db_.run("DELETE FROM feed WHERE inode = ?", {ino});
  }
  for (std::string& path : paths_of(ino)) {
    record({.path = std::move(path),
            .ino = ino,
            .start = start,
            .base = base_for_successor_of(before)},
           now);
  }
}

void Transaction::record_revision(Ino ino, bool of_bytes, Time now) {
  db_.run(
      "UPDATE feed SET revised = max(revised + 1, ?1), "
      "saved = CASE WHEN ?2 THEN max(saved + 1, ?1) ELSE saved END WHERE inode = ?3",
      {feed_time(now), of_bytes, ino});
}

void Transaction::adopt(Ino ino, uint64_t remote, uint64_t key, Time saved, Time revised) {
  db_.run("DELETE FROM feed WHERE key = ? AND inode != ?", {key, ino});
  db_.run(
      "UPDATE feed SET key = ?1, source = ?2, holder = ?2, saved = ?3, revised = ?4 WHERE id = "
      "(SELECT id FROM feed WHERE inode = ?5 ORDER BY key = ?1 DESC, time DESC LIMIT 1)",
      {key, remote, saved, revised, ino});
}

void Transaction::set_holder(uint64_t key, uint64_t remote) {
  db_.run("UPDATE feed SET holder = ? WHERE key = ?", {remote, key});
}

namespace feed_table {
namespace {

// Format 1 noted which version of each path a remote had. That version's key is made from both,
// here and where a format 1 remote is read, so that nothing is sent twice.
void take_over_synced_path(Db& db, FeedEntry& entry, const Inode& inode) {
  Rows row = db.query("SELECT remote, version, content, borrowed FROM remote_paths WHERE path = ?",
                      {entry.path});
  if (!row.next()) return;
  const uint64_t key = hash64(row.blob(1), hash64(entry.path));
  const bool is_borrowed = row.number(3) != 0;
  if (row.number(2) != inode.content || (inode.content == 0 && !is_borrowed)) {
    entry.base = key;
    return;
  }
  entry.key = key;
  entry.holder = row.number(0);
  entry.source = is_borrowed ? entry.holder : 0;
  entry.revised = 0;
}

// An empty `to` drops them.
void move_puts(std::vector<FeedEntry>& puts, const std::string& from, const std::string& to,
               Time time) {
  for (FeedEntry& put : puts) {
    const std::optional<std::string> rest =
        put.time <= time && put.path.starts_with(from) ? path_below(from, put.path) : std::nullopt;
    if (!rest) continue;
    put.path = to.empty() ? "" : join_path(to, *rest);
    put.time = time;
  }
}

}  // namespace

void fill_once(Db& db) {
  if (db.setting("has_feed") != 0) return;
  const bool has_paths = db.number("SELECT 1 FROM sqlite_master WHERE name = 'remote_paths'") != 0;
  if (has_paths) {
    db.change_schema("CREATE INDEX remote_paths_by_path ON remote_paths (path)");
    db.run("INSERT INTO remotes SELECT DISTINCT remote, '', 0 FROM remote_paths");
  }
  IndexView(db).walk(kRootIno, [&](const std::string& path, const Inode& inode) {
    FeedEntry entry{.time = std::max<Time>(inode.ctime, 1),
                    .path = path,
                    .is_folder = S_ISDIR(inode.mode),
                    .ino = inode.ino};
    entry.saved = entry.revised = entry.time;
    if (has_paths) take_over_synced_path(db, entry, inode);
    if (!is_in_draft(path)) insert_feed_entry(db, entry);
  });
  if (has_paths) db.change_schema("DROP TABLE remote_paths");
  db.set_setting("has_feed", 1);
}

void trim(Db& db) {
  constexpr uint64_t kMostAtOnce = 1000;
  const uint64_t count = db.number("SELECT count(*) FROM feed WHERE kind != 0");
  if (count < kKeptNameChanges + kMostAtOnce) return;
  const auto sent =
      static_cast<Time>(db.number("SELECT coalesce(min(sent_until), ?) FROM remotes", {INT64_MAX}));
  auto oldest = feed_entries(
      db.query("SELECT * FROM feed WHERE kind != 0 ORDER BY time LIMIT ?", {kMostAtOnce}));
  const auto is_awaited = [&](const FeedEntry& entry) {
    return entry.source == 0 && entry.time > sent;
  };
  oldest.erase(std::ranges::find_if(oldest, is_awaited), oldest.end());
  if (oldest.empty()) return;
  const auto before = feed_entries(
      db.query("SELECT * FROM feed WHERE kind = 0 AND time <= ?", {oldest.back().time}));
  std::vector<FeedEntry> puts = before;
  for (const FeedEntry& entry : oldest) {
    const std::string aside(kDraftPrefix);
    move_puts(puts, entry.kind == Kind::remove ? entry.path : entry.target,
              entry.kind == Kind::exchange ? aside : "", entry.time);
    if (entry.kind != Kind::remove) move_puts(puts, entry.path, entry.target, entry.time);
    if (entry.kind == Kind::exchange) move_puts(puts, aside, entry.path, entry.time);
    erase_feed_entry(db, entry.key);
  }
  for (size_t i = 0; i < puts.size(); ++i) {
    if (puts[i].path.empty()) erase_feed_entry(db, puts[i].key);
    if (!puts[i].path.empty() && puts[i].path != before[i].path) insert_feed_entry(db, puts[i]);
  }
}

}  // namespace feed_table
}  // namespace ckptfs
