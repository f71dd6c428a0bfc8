#include "store/tables/content_table.h"

#include <sys/stat.h>

#include "base/error.h"
#include "store/tables/block_table.h"
#include "store/transaction.h"
#include "store/weights_only.h"

namespace ckptfs {

std::optional<ContentInfo> IndexView::content(ContentId id) const {
  Rows row = db_.query(
      "SELECT staged, writing, flaw, predecessor, remote FROM contents WHERE id = ?", {id});
  if (!row.next()) return std::nullopt;
  using enum ContentInfo::State;
  const ByteView reference = row.blob(4);
  return ContentInfo{.state = row.number(0) != 0  ? staged
                              : reference.empty() ? packed
                                                  : remote,
                     .flaw = row.number(1) != 0 ? Flaw::writing : static_cast<Flaw>(row.number(2)),
                     .predecessor = row.number(3),
                     .reference = Bytes(reference.begin(), reference.end())};
}

std::optional<Manifest> IndexView::manifest(ContentId id) const {
  Rows row = db_.query("SELECT manifest FROM contents WHERE id = ?", {id});
  if (!row.next() || row.blob(0).empty()) return std::nullopt;
  return Manifest::parse(row.blob(0));
}

ContentId Transaction::add_remote_content(uint64_t size, Flaw flaw, ByteView reference) {
  return db_.insert(
      "INSERT INTO contents (size, staged, sealed, parent, writing, flaw, remote) "
      "VALUES (?, 0, 1, 0, 0, ?, ?)",
      {size, static_cast<int>(flaw), reference});
}

namespace content_table {
namespace {

constexpr std::string_view kUnused =
    "NOT EXISTS (SELECT 1 FROM inodes WHERE content = contents.id) AND "
    "id NOT IN (SELECT parent FROM contents WHERE staged)";

constexpr uint64_t kUnsyncedBit = 1;
constexpr uint64_t kHeldBit = 2;
constexpr uint64_t kLentBit = 4;

Bytes serialize_written(const StagedRow& row) {
  WireWriter out;
  out.raw(row.overlay.serialize());
  out.number((row.is_unsynced ? kUnsyncedBit : 0) | (row.is_held ? kHeldBit : 0) |
             (row.is_lent ? kLentBit : 0));
  row.sums.write(out);
  write_ranges(out, row.reserved.inside({0, row.overlay.size}));
  return out.take();
}

}  // namespace

uint64_t size(Db& db, ContentId id) {
  return db.number("SELECT size FROM contents WHERE id = ?", {id});
}

std::optional<StagedRow> staged_row(Db& db, ContentId id) {
  Rows row = db.query(
      "SELECT written, synced, parent, sealed, writing, flaw FROM contents WHERE id = ? AND staged",
      {id});
  if (!row.next()) return std::nullopt;
  WireReader written(row.blob(0));
  StagedRow found{Overlay::read(written), Overlay::parse(row.blob(1)),
                  row.number(2),          row.number(3) != 0,
                  row.number(4) != 0,     static_cast<Flaw>(row.number(5))};
  if (written.done()) return found;  // format 1
  const uint64_t bits = written.number();
  found.is_unsynced = (bits & kUnsyncedBit) != 0;
  found.is_held = (bits & kHeldBit) != 0;
  found.is_lent = (bits & kLentBit) != 0;
  found.sums = StagingSums::read(written);
  for (const Range& range : read_ranges(written, found.overlay.size)) found.reserved.add(range);
  return found;
}

ContentId last_id(Db& db) {
  return db.number("SELECT max(id) FROM contents");
}

std::vector<ContentId> staged(Db& db) {
  return db.numbers("SELECT id FROM contents WHERE staged ORDER BY id");
}

uint64_t closed_staged_size(Db& db) {
  return db.number("SELECT sum(size) FROM contents WHERE staged AND NOT writing");
}

uint64_t largest_size(Db& db) {
  return db.number("SELECT max(size) FROM contents");
}

std::vector<ContentId> staged_closed_first(Db& db) {
  return db.numbers("SELECT id FROM contents WHERE staged ORDER BY writing, id");
}

std::vector<ContentId> local(Db& db) {
  return db.numbers("SELECT id FROM contents WHERE remote IS NULL");
}

std::vector<ContentId> unused(Db& db) {
  return db.numbers(fmt::format("SELECT id FROM contents WHERE {}", kUnused));
}

bool is_unused(Db& db, ContentId id) {
  return db.number(fmt::format("SELECT 1 FROM contents WHERE id = ? AND {}", kUnused), {id}) != 0;
}

std::vector<ContentId> near(Db& db, ContentId id, uint64_t distance, uint64_t least_size) {
  return db.numbers(
      "SELECT id FROM contents WHERE id BETWEEN ?1 - ?2 AND ?1 + ?2 AND id != ?1 AND size >= ?3 "
      "AND (staged OR format != '') ORDER BY abs(id - ?1)",
      {id, distance, least_size});
}

std::vector<ContentId> retired(Db& db, bool trashed) {
  return db.numbers(
      "SELECT content FROM history JOIN inodes AS old ON old.id = inode "
      "WHERE (trashed != 0) = ? AND content != 0 AND "
      "NOT EXISTS (SELECT 1 FROM inodes WHERE content = old.content AND links > 0)",
      {trashed});
}

std::vector<UnpackedHistory> unpacked_history(Db& db) {
  // Edits and what lies beneath them are left out: they share their bytes.
  Rows rows = db.query(
      "SELECT history.id, path, trashed, file.id, size FROM contents AS file "
      "CROSS JOIN inodes AS old ON old.content = file.id CROSS JOIN history ON inode = old.id "
      "WHERE staged AND NOT writing AND parent = 0 AND deleted < 2 AND "
      "file.id NOT IN (SELECT parent FROM contents WHERE staged) AND "
      "NOT EXISTS (SELECT 1 FROM inodes WHERE content = file.id AND links > 0) "
      "ORDER BY history.id");
  std::vector<UnpackedHistory> found;
  while (rows.next()) {
    found.push_back(
        {rows.number(0), rows.text(1), rows.number(2) != 0, rows.number(3), rows.number(4)});
  }
  return found;
}

std::vector<KeptFile> kept_weights(Db& db) {
  // SQLite uses a partial index only for a name that is spelled out.
  Rows rows = db.query(
      fmt::format("WITH RECURSIVE kept (ino) AS (SELECT parent FROM entries WHERE name = '{}' "
                  "UNION SELECT inode FROM xattrs WHERE name = ? "
                  "UNION SELECT inode FROM kept CROSS JOIN entries ON parent = ino) "
                  "SELECT DISTINCT content, family FROM kept CROSS JOIN inodes ON inodes.id = ino "
                  "CROSS JOIN contents ON contents.id = content WHERE links > 0 ORDER BY content",
                  kWeightsOnlyName),
      {kWeightsOnlyAttribute});
  std::vector<KeptFile> found;
  while (rows.next()) found.push_back({rows.number(0), rows.number(1)});
  return found;
}

std::vector<UncodedRow> uncoded(Db& db, uint64_t least_size, size_t count) {
  std::vector<UncodedRow> found;
  Rows rows = db.query(
      "SELECT id, size, problem FROM contents WHERE NOT staged AND size >= ? AND "
      "(format = '' OR problem != '') AND "
      "EXISTS (SELECT 1 FROM inodes WHERE content = contents.id AND links > 0) "
      "ORDER BY size DESC LIMIT ?",
      {least_size, count});
  while (rows.next()) found.push_back({rows.number(0), rows.number(1), rows.text(2)});
  return found;
}

Totals totals(Db& db) {
  Rows row = db.query(
      "SELECT count(*), sum(size), sum(size * (remote IS NOT NULL)) "
      "FROM inodes LEFT JOIN contents ON contents.id = content WHERE links > 0 AND mode & ? = ?",
      {S_IFMT, S_IFREG});
  row.next();
  return {row.number(0), row.number(1), row.number(2)};
}

uint64_t named_holders(Db& db, ContentId id) {
  return db.number("SELECT count(*) FROM inodes WHERE content = ? AND links > 0", {id});
}

ContentId insert_staged(Db& db, const StagedRow& row) {
  const ContentId id =
      db.insert("INSERT INTO contents (staged, parent) VALUES (1, ?)", {row.parent});
  update_staged(db, id, row);
  return id;
}

void update_staged(Db& db, ContentId id, const StagedRow& row) {
  db.run(
      "UPDATE contents SET size = ?, sealed = ?, written = ?, synced = ?, writing = ?, flaw = ? "
      "WHERE id = ? AND staged",
      {row.overlay.size, row.sealed, serialize_written(row), row.durable.serialize(), row.writing,
       static_cast<int>(row.flaw), id});
}

void set_coded(Db& db, ContentId id, std::string_view format, std::string_view problem,
               ContentId predecessor, const Manifest& manifest) {
  db.run("UPDATE contents SET format = ?, problem = ?, predecessor = ?, manifest = ? WHERE id = ?",
         {format, problem, predecessor, manifest.serialize(), id});
}

void set_packed(Db& db, ContentId id, const Manifest& manifest, Flaw flaw) {
  db.run(
      "UPDATE contents SET size = ?, flaw = ?, staged = 0, sealed = 1, parent = 0, writing = 0, "
      "written = NULL, synced = NULL WHERE id = ?",
      {manifest.map.file_size(), static_cast<int>(flaw), id});
  block_table::add_uses(db, manifest.all_blocks(), 1);
}

void erase(Db& db, ContentId id) {
  const IndexView index(db);
  if (index.content(id).value().state == ContentInfo::State::packed) {
    block_table::add_uses(db, index.manifest(id).value().all_blocks(), -1);
  }
  db.run("DELETE FROM contents WHERE id = ?", {id});
}

}  // namespace content_table
}  // namespace ckptfs
