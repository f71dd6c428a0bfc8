#include "store/usage.h"

#include <sys/stat.h>

#include <algorithm>
#include <set>

#include "store/names/history.h"

namespace ckptfs {
namespace {

constexpr uint64_t kLargeFile = kMiB;
constexpr size_t kMostUncodedListed = 100;

// Counts the stored bytes that only a growing set of contents needs.
class Tally {
 public:
  explicit Tally(Db& db) : db_(db) {}

  // Returns how much more is needed by the set alone once these are in it.
  uint64_t add(const std::vector<ContentId>& contents) {
    uint64_t bytes = 0;
    for (const ContentId id : contents) {
      if (!contents_.insert(id).second) continue;
      Rows row = db_.query(
          "SELECT staged, size, manifest FROM contents WHERE id = ? AND remote IS NULL", {id});
      if (!row.next()) continue;
      if (row.number(0) != 0) {
        bytes += row.number(1);
        continue;
      }
      const std::vector<BlockId> blocks = Manifest::parse(row.blob(2)).all_blocks();
      for (const BlockId block : std::set(blocks.begin(), blocks.end())) {
        const std::optional<BlockRecord> record = block_table::find(db_, block);
        if (record && ++uses_[block] == record->uses) bytes += record->stored;
      }
    }
    return bytes;
  }

 private:
  Db& db_;
  std::set<ContentId> contents_;
  std::unordered_map<BlockId, uint64_t> uses_;
};

void measure_history(Db& db, Status& status) {
  const auto retired = [&](bool trashed) {
    return db.numbers(
        "SELECT content FROM history JOIN inodes AS old ON old.id = inode "
        "WHERE (trashed != 0) = ? AND content != 0 AND "
        "NOT EXISTS (SELECT 1 FROM inodes WHERE content = old.content AND links > 0)",
        {trashed});
  };
  const std::vector<ContentId> trash = retired(true);
  const std::vector<ContentId> versions = retired(false);
  Tally tally(db);
  status.trash_files = trash.size();
  status.trash_bytes = tally.add(trash);
  status.version_files = versions.size();
  status.version_bytes = tally.add(versions);
}

std::vector<UncodedFile> uncoded_files(Db& db) {
  std::vector<UncodedFile> files;
  Rows rows = db.query(
      "SELECT id, size, problem FROM contents WHERE NOT staged AND size >= ? AND "
      "(format = '' OR problem != '') AND "
      "EXISTS (SELECT 1 FROM inodes WHERE content = contents.id AND links > 0) "
      "ORDER BY size DESC LIMIT ?",
      {kLargeFile, kMostUncodedListed});
  while (rows.next()) {
    const std::string problem = rows.text(2);
    files.push_back({history::path_of_content(db, rows.number(0)).value_or(""), rows.number(1),
                     problem.empty() ? "its format is not one that ckptfs reads" : problem});
  }
  return files;
}

}  // namespace

Status measure_usage(Core& core) {
  Status status;
  {
    const auto db = core.index.read();
    Rows totals = db->query(
        "SELECT count(*), sum(size), sum(size * (remote IS NOT NULL)) "
        "FROM inodes LEFT JOIN contents ON contents.id = content WHERE links > 0 AND mode & ? = ?",
        {S_IFMT, S_IFREG});
    totals.next();
    status.files = totals.number(0);
    status.logical_bytes = totals.number(1);
    status.remote_only_bytes = totals.number(2);
    for (Rows rows = db->query("SELECT id, size FROM contents WHERE staged"); rows.next();) {
      // A file that is being written has grown since its size was recorded.
      const auto held = core.contents.find_held(rows.number(0));
      const uint64_t size = held ? held->size() : rows.number(1);
      const uint64_t names = db->number(
          "SELECT count(*) FROM inodes WHERE content = ? AND links > 0", {rows.number(0)});
      status.logical_bytes += names * (size - rows.number(1));
      status.pending_bytes += size;
      ++status.pending_files;
    }
    measure_history(*db, status);
    status.uncoded = uncoded_files(*db);
  }
  status.stored_bytes = core.os().disk_usage(core.folder.path());
  return status;
}

}  // namespace ckptfs
