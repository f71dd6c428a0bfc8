#include "store/names/names.h"

#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::names {
namespace {

void count_link(Db& db, Ino directory, Ino ino, int change, Time now) {
  require_thawed(db, directory);
  require_thawed(db, ino);
  // A folder also has a link from its own "." and from the ".." of each folder in it.
  const bool is_folder = S_ISDIR(db.number("SELECT mode FROM inodes WHERE id = ?", {ino}));
  db.run("UPDATE inodes SET links = links + ?, ctime = ? WHERE id = ?",
         {is_folder ? 2 * change : change, now, ino});
  db.run("UPDATE inodes SET links = links + ?, mtime = ?2, ctime = ?2 WHERE id = ?",
         {is_folder ? change : 0, now, directory});
}

}  // namespace

std::optional<Inode> find(Db& db, Ino ino) {
  Rows row = db.query(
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

Inode get(Db& db, Ino ino) {
  std::optional<Inode> inode = find(db, ino);
  if (!inode) fail(ENOENT, "inode {} no longer exists", ino);
  return std::move(*inode);
}

std::optional<Inode> lookup(Db& db, Ino directory, std::string_view name) {
  const Ino ino =
      db.number("SELECT inode FROM entries WHERE parent = ? AND name = ?", {directory, name});
  return ino == 0 ? std::nullopt : find(db, ino);
}

std::optional<Inode> resolve(Db& db, std::string_view path) {
  std::optional<Inode> inode = find(db, kRootIno);
  for (const std::string_view name : split(path, '/')) {
    if (inode) inode = lookup(db, inode->ino, name);
  }
  return inode;
}

std::vector<DirectoryEntry> list(Db& db, Ino directory) {
  std::vector<DirectoryEntry> entries;
  Rows rows = db.query(
      "SELECT name, inode, mode FROM entries JOIN inodes ON inodes.id = inode WHERE parent = ? "
      "ORDER BY name",
      {directory});
  while (rows.next()) {
    entries.push_back({rows.text(0), rows.number(1), static_cast<uint32_t>(rows.number(2))});
  }
  return entries;
}

bool is_empty(Db& db, Ino directory) {
  return db.number("SELECT 1 FROM entries WHERE parent = ? LIMIT 1", {directory}) == 0;
}

Ino parent_of(Db& db, Ino ino) {
  return db.number("SELECT parent FROM entries WHERE inode = ? ORDER BY id LIMIT 1", {ino});
}

bool is_within(Db& db, Ino ino, Ino directory) {
  while (ino != 0 && ino != directory) ino = parent_of(db, ino);
  return ino != 0;
}

std::optional<std::string> path_of(Db& db, Ino ino) {
  std::string path;
  while (ino != kRootIno) {
    Rows row =
        db.query("SELECT parent, name FROM entries WHERE inode = ? ORDER BY id LIMIT 1", {ino});
    if (!row.next()) return std::nullopt;
    ino = row.number(0);
    path = join_path(row.text(1), path);
  }
  return path;
}

std::vector<std::string> paths_of(Db& db, Ino ino) {
  std::vector<std::string> paths;
  Rows rows = db.query("SELECT parent, name FROM entries WHERE inode = ? ORDER BY id", {ino});
  while (rows.next()) {
    paths.push_back(join_path(path_of(db, rows.number(0)).value_or(""), rows.text(1)));
  }
  return paths;
}

void walk(Db& db, Ino directory,
          const std::function<void(const std::string&, const Inode&)>& visit) {
  std::vector<std::pair<std::string, Ino>> waiting{{"", directory}};
  while (!waiting.empty()) {
    const auto [prefix, folder] = std::move(waiting.back());
    waiting.pop_back();
    for (const DirectoryEntry& entry : list(db, folder)) {
      std::string path = join_path(prefix, entry.name);
      visit(path, get(db, entry.ino));
      if (S_ISDIR(entry.mode)) waiting.emplace_back(std::move(path), entry.ino);
    }
  }
}

Ino insert(Db& db, const Inode& inode) {
  return db.insert(
      "INSERT INTO inodes (mode, uid, gid, links, device, atime, mtime, ctime, content, target) "
      "VALUES (?, ?, ?, 0, ?, ?, ?, ?, ?, ?)",
      {inode.mode, inode.uid, inode.gid, inode.device, inode.atime, inode.mtime, inode.ctime,
       inode.content, inode.target});
}

Ino insert_copy(Db& db, const Inode& inode) {
  const Ino copy = insert(db, inode);
  db.run(
      "INSERT INTO xattrs (inode, name, value) SELECT ?, name, value FROM xattrs WHERE inode = ?",
      {copy, inode.ino});
  return copy;
}

void update(Db& db, const Inode& inode) {
  require_thawed(db, inode.ino);
  db.run(
      "UPDATE inodes SET mode = ?, uid = ?, gid = ?, atime = ?, mtime = ?, ctime = ?, content = ? "
      "WHERE id = ?",
      {inode.mode, inode.uid, inode.gid, inode.atime, inode.mtime, inode.ctime, inode.content,
       inode.ino});
}

void set_frozen(Db& db, Ino ino, bool frozen) {
  db.run("UPDATE inodes SET frozen = ? WHERE id = ?", {frozen, ino});
}

void require_thawed(Db& db, Ino ino) {
  if (db.number("SELECT frozen FROM inodes WHERE id = ?", {ino}) == 0) return;
  fail(EROFS, "{} is frozen in a snapshot; `ckptfs snapshot --writable` makes a copy to change",
       path_of(db, ino).value_or("the file"));
}

void erase(Db& db, Ino ino) {
  db.run("DELETE FROM xattrs WHERE inode = ?", {ino});
  db.run("DELETE FROM inodes WHERE id = ?", {ino});
}

void add_entry(Db& db, Ino directory, std::string_view name, Ino ino, Time now) {
  db.run("INSERT INTO entries (parent, name, inode) VALUES (?, ?, ?)", {directory, name, ino});
  count_link(db, directory, ino, 1, now);
}

void remove_entry(Db& db, Ino directory, std::string_view name, Ino ino, Time now) {
  db.run("DELETE FROM entries WHERE parent = ? AND name = ?", {directory, name});
  count_link(db, directory, ino, -1, now);
}

std::optional<std::string> xattr(Db& db, Ino ino, std::string_view name) {
  Rows row = db.query("SELECT value FROM xattrs WHERE inode = ? AND name = ?", {ino, name});
  return row.next() ? std::optional(row.text(0)) : std::nullopt;
}

std::vector<std::string> xattr_names(Db& db, Ino ino) {
  std::vector<std::string> found;
  Rows rows = db.query("SELECT name FROM xattrs WHERE inode = ? ORDER BY name", {ino});
  while (rows.next()) found.push_back(rows.text(0));
  return found;
}

void set_xattr(Db& db, Ino ino, std::string_view name, std::string_view value) {
  remove_xattr(db, ino, name);
  db.run("INSERT INTO xattrs (inode, name, value) VALUES (?, ?, ?)", {ino, name, bytes_of(value)});
}

bool remove_xattr(Db& db, Ino ino, std::string_view name) {
  return db.run("DELETE FROM xattrs WHERE inode = ? AND name = ?", {ino, name}) > 0;
}

}  // namespace ckptfs::names
