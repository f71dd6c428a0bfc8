#include "store/tables/names.h"

#include <sys/stat.h>
#include <unistd.h>

#include "base/error.h"
#include "base/text.h"
#include "store/path_walk.h"
#include "store/transaction.h"

namespace ckptfs {
std::optional<Inode> IndexView::find(Ino ino) const {
  Rows row = db_.query(
      "SELECT mode, uid, gid, links, coalesce(size, 0), device, atime, mtime, ctime, content, "
      "target, frozen FROM inodes LEFT JOIN contents ON contents.id = content WHERE inodes.id = ?",
      {ino});
  if (!row.next()) return std::nullopt;
  const auto small = [&](int column) { return static_cast<uint32_t>(row.number(column)); };
  Inode inode{.ino = ino,
              .mode = small(0),
              .uid = small(1),
              .gid = small(2),
              .links = small(3),
              .size = row.number(4),
              .device = row.number(5),
              .atime = row.signed_number(6),
              .mtime = row.signed_number(7),
              .ctime = row.signed_number(8),
              .content = row.number(9),
              .target = row.text(10),
              .frozen = row.number(11) != 0};
  if (S_ISLNK(inode.mode)) inode.size = inode.target.size();
  return inode;
}

Inode IndexView::get(Ino ino) const {
  std::optional<Inode> inode = find(ino);
  if (!inode) fail(ENOENT, "inode {} no longer exists", ino);
  return std::move(*inode);
}

std::optional<Inode> IndexView::lookup(Ino directory, std::string_view name) const {
  const Ino ino =
      db_.number("SELECT inode FROM entries WHERE parent = ? AND name = ?", {directory, name});
  return ino == 0 ? std::nullopt : find(ino);
}

std::optional<Inode> IndexView::resolve(std::string_view path) const {
  return walk_path(get(kRootIno), path, Links::keep,
                   [&](const Inode& folder, auto name) { return lookup(folder.ino, name); });
}

std::vector<DirectoryEntry> IndexView::list(Ino directory) const {
  std::vector<DirectoryEntry> entries;
  Rows rows = db_.query(
      "SELECT name, inode, mode FROM entries JOIN inodes ON inodes.id = inode WHERE parent = ? "
      "ORDER BY name",
      {directory});
  while (rows.next()) {
    entries.push_back({rows.text(0), rows.number(1), static_cast<uint32_t>(rows.number(2))});
  }
  return entries;
}

bool IndexView::is_empty(Ino directory) const {
  return db_.number("SELECT 1 FROM entries WHERE parent = ? LIMIT 1", {directory}) == 0;
}

Ino IndexView::parent_of(Ino ino) const {
  return db_.number("SELECT parent FROM entries WHERE inode = ? ORDER BY id LIMIT 1", {ino});
}

bool IndexView::is_within(Ino ino, Ino directory) const {
  while (ino != 0 && ino != directory) ino = parent_of(ino);
  return ino != 0;
}

std::optional<std::string> IndexView::path_of(Ino ino) const {
  std::string path;
  while (ino != kRootIno) {
    Rows row =
        db_.query("SELECT parent, name FROM entries WHERE inode = ? ORDER BY id LIMIT 1", {ino});
    if (!row.next()) return std::nullopt;
    ino = row.number(0);
    path = join_path(row.text(1), path);
  }
  return path;
}

std::vector<std::string> IndexView::paths_of(Ino ino) const {
  std::vector<std::string> paths;
  Rows rows = db_.query("SELECT parent, name FROM entries WHERE inode = ? ORDER BY id", {ino});
  while (rows.next()) {
    paths.push_back(join_path(path_of(rows.number(0)).value_or(""), rows.text(1)));
  }
  return paths;
}

void IndexView::walk(Ino directory,
                     const std::function<void(const std::string&, const Inode&)>& visit) const {
  std::vector<std::pair<std::string, Ino>> waiting{{"", directory}};
  while (!waiting.empty()) {
    const auto [prefix, folder] = std::move(waiting.back());
    waiting.pop_back();
    for (const DirectoryEntry& entry : list(folder)) {
      std::string path = join_path(prefix, entry.name);
      visit(path, get(entry.ino));
      if (S_ISDIR(entry.mode)) waiting.emplace_back(std::move(path), entry.ino);
    }
  }
}

Ino Transaction::insert(const Inode& inode) {
  return db_.insert(
      "INSERT INTO inodes (mode, uid, gid, links, device, atime, mtime, ctime, content, target) "
      "VALUES (?, ?, ?, 0, ?, ?, ?, ?, ?, ?)",
      {inode.mode, inode.uid, inode.gid, inode.device, inode.atime, inode.mtime, inode.ctime,
       inode.content, inode.target});
}

Ino Transaction::insert_copy(const Inode& inode) {
  const Ino copy = insert(inode);
  db_.run(
      "INSERT INTO xattrs (inode, name, value) SELECT ?, name, value FROM xattrs WHERE inode = ?",
      {copy, inode.ino});
  return copy;
}

void Transaction::update(const Inode& inode) {
  require_thawed(inode.ino);
  db_.run(
      "UPDATE inodes SET mode = ?, uid = ?, gid = ?, atime = ?, mtime = ?, ctime = ?, content = ? "
      "WHERE id = ?",
      {inode.mode, inode.uid, inode.gid, inode.atime, inode.mtime, inode.ctime, inode.content,
       inode.ino});
}

void Transaction::set_content(Ino ino, ContentId content) {
  db_.run("UPDATE inodes SET content = ? WHERE id = ?", {content, ino});
}

void Transaction::set_frozen(Ino ino, bool frozen) {
  db_.run("UPDATE inodes SET frozen = ? WHERE id = ?", {frozen, ino});
}

void IndexView::require_thawed(Ino ino) const {
  if (db_.number("SELECT frozen FROM inodes WHERE id = ?", {ino}) == 0) return;
  fail(EROFS, "{} is frozen in a snapshot; `ckptfs snapshot --writable` makes a copy to change",
       path_of(ino).value_or("the file"));
}

void Transaction::count_link(Ino directory, Ino ino, int change, Time now) {
  require_thawed(directory);
  require_thawed(ino);
  // A folder also has a link from its own "." and from the ".." of each folder in it.
  const bool is_folder = S_ISDIR(db_.number("SELECT mode FROM inodes WHERE id = ?", {ino}));
  db_.run("UPDATE inodes SET links = links + ?, ctime = ? WHERE id = ?",
          {is_folder ? 2 * change : change, now, ino});
  db_.run("UPDATE inodes SET links = links + ?, mtime = ?2, ctime = ?2 WHERE id = ?",
          {is_folder ? change : 0, now, directory});
}

void Transaction::add_entry(Ino directory, std::string_view name, Ino ino, Time now) {
  db_.run("INSERT INTO entries (parent, name, inode) VALUES (?, ?, ?)", {directory, name, ino});
  count_link(directory, ino, 1, now);
}

void Transaction::remove_entry(Ino directory, std::string_view name, Ino ino, Time now) {
  db_.run("DELETE FROM entries WHERE parent = ? AND name = ?", {directory, name});
  count_link(directory, ino, -1, now);
}

std::optional<std::string> IndexView::xattr(Ino ino, std::string_view name) const {
  Rows row = db_.query("SELECT value FROM xattrs WHERE inode = ? AND name = ?", {ino, name});
  return row.next() ? std::optional(row.text(0)) : std::nullopt;
}

std::vector<std::string> IndexView::xattr_names(Ino ino) const {
  std::vector<std::string> found;
  Rows rows = db_.query("SELECT name FROM xattrs WHERE inode = ? ORDER BY name", {ino});
  while (rows.next()) found.push_back(rows.text(0));
  return found;
}

void Transaction::set_xattr(Ino ino, std::string_view name, std::string_view value) {
  remove_xattr(ino, name);
  db_.run("INSERT INTO xattrs (inode, name, value) VALUES (?, ?, ?)", {ino, name, bytes_of(value)});
}

bool Transaction::remove_xattr(Ino ino, std::string_view name) {
  return db_.run("DELETE FROM xattrs WHERE inode = ? AND name = ?", {ino, name}) > 0;
}

std::vector<Ino> IndexView::holders_of(ContentId id) const {
  return db_.numbers("SELECT id FROM inodes WHERE content = ? ORDER BY links = 0, id", {id});
}

namespace names_table {
namespace {

constexpr std::string_view kNameless =
    "links = 0 AND NOT EXISTS (SELECT 1 FROM history WHERE inode = inodes.id)";

}  // namespace

void insert_root(Db& db, Time now) {
  db.run("INSERT INTO inodes VALUES (?, ?, ?, ?, 2, 0, ?5, ?5, ?5, 0, '', 0)",
         {kRootIno, S_IFDIR | 0755, geteuid(), getegid(), now});
}

uint64_t count(Db& db) {
  return db.number("SELECT count(*) FROM entries");
}

std::vector<Ino> nameless(Db& db) {
  return db.numbers(fmt::format("SELECT id FROM inodes WHERE {}", kNameless));
}

void erase_if_nameless(Db& db, Ino ino) {
  if (db.run(fmt::format("DELETE FROM inodes WHERE id = ? AND {}", kNameless), {ino}) == 0) return;
  db.run("DELETE FROM xattrs WHERE inode = ?", {ino});
  db.run("DELETE FROM feed WHERE inode = ?", {ino});
}

Time oldest_trash(Db& db) {
  return static_cast<Time>(
      db.number("SELECT min(trashed) FROM history WHERE trashed != 0 AND deleted < 2"));
}

}  // namespace names_table
}  // namespace ckptfs
