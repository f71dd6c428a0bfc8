#include "store/index/index.h"

#include <sqlite3.h>

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "store/index/schema.h"
#include "store/index/spare_room.h"

namespace ckptfs {
namespace {

constexpr int kCrampedLogPages = 8;

// How long the log may grow. On a nearly full disk it stays that long, so a small disk gets less.
int usual_log_pages(const DiskSpace& space) {
  return static_cast<int>(
      std::min<uint64_t>(1000, disk_reserve(space) / 16 / SqliteVfs::kPageBytes));
}

void note_changed_row(void* rows, int /*operation*/, const char* /*database*/, const char* table,
                      sqlite3_int64 id) {
  const auto* found = std::ranges::find(kJournaledTables, table);
  if (found == kJournaledTables.end()) return;
  const size_t position = found - kJournaledTables.begin();
  static_cast<std::set<Journal::RowId>*>(rows)->insert({position, id});
}

}  // namespace

Index::Snapshot::Snapshot(Index& index) : index_(index) {
  if (const Lock lock(index.readers_mutex_); !index.idle_readers_.empty()) {
    db_ = std::move(index.idle_readers_.back());
    index.idle_readers_.pop_back();
  }
  if (!db_) {
    db_ = std::make_unique<Db>(index.folder_.index(), index.vfs_.name(), false);
    db_->run_script("PRAGMA cache_size = -512");
  }
  db_->run("BEGIN");
}

Index::Snapshot::~Snapshot() {
  try {
    db_->run("COMMIT");
    const Lock lock(index_.readers_mutex_);
    index_.idle_readers_.push_back(std::move(db_));
  } catch (const std::exception&) {
    db_.reset();  // A connection that has met an error is not reused.
  }
}

void Index::create(Os& os, const std::string& path, const std::function<void(Db&)>& fill) {
  const auto file = os.open(path, Os::Open::replace);
  os.remove(StoreFolder::log_of(path));
  const SqliteVfs vfs(os, false);
  Db db(path, vfs.name(), true);
  int reserved = SqliteVfs::kChecksumBytes;
  db.run_script(fmt::format("PRAGMA page_size = {}", SqliteVfs::kPageBytes).c_str());
  sqlite3_file_control(db.native(), "main", SQLITE_FCNTL_RESERVE_BYTES, &reserved);
  db.run_script("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF; PRAGMA auto_vacuum = 2");
  db.transact([&](Db&) {
    db.change_schema(kSchema);
    db.change_schema(kSchemaOfFormat2);
    fill(db);
  });
  db.run_script("PRAGMA journal_mode = WAL");
  file->sync();
}

Index::Index(const StoreFolder& folder, bool read_only)
    : folder_(folder),
      read_only_(read_only),
      log_pages_(usual_log_pages(folder.os().space(folder.path()))),
      vfs_(folder.os(), read_only),
      journal_(folder) {
  Os& os = folder.os();
  if (!os.exists(folder.index()) || os.open(folder.index(), Os::Open::read)->size() == 0) {
    fail_damaged("the index of {0} is missing; `ckptfs verify --repair --store {0}` rebuilds it",
                 folder.path());
  }
  if (read_only) return;
  log_ = os.open(StoreFolder::log_of(folder.index()), Os::Open::create);
  os.sync_directory(folder.path());
  writer_ = std::make_unique<Db>(folder.index(), vfs_.name(), true);
  writer_->run_script("PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 8388608");
  sqlite3_update_hook(writer_->native(), note_changed_row, &changed_);

  // The size is recorded only at a clean close, when the two are known to agree.
  if (journal_.resume(writer_->setting("journal_size"), writer_->setting("journal_snapshot"))) {
    write([](Db& db) { db.set_setting("journal_size", 0); });
  } else if (journal_.scan(nullptr).epoch > writer_->setting("epoch")) {
    // Going on would take the newer packs for leftovers and delete them.
    fail_damaged(
        "the index of {0} has lost its latest changes; `ckptfs verify --repair --store {0}` "
        "rebuilds it",
        folder_.path());
  }
  write([](Db& db) { db.change_schema(kSchemaOfFormat2); });
}

Index::~Index() {
  if (read_only_) return;
  try {
    sync();
    const uint64_t size = journal_.size();
    const uint64_t snapshot_size = journal_.snapshot_size();
    write([&](Db& db) {
      db.set_setting("journal_size", size);
      db.set_setting("journal_snapshot", snapshot_size);
    });
    synced_commits_ = commits_;
    trim();
  } catch (const std::exception& error) {
    log_error(fmt::format("closing the index: {}", error.what()));
  }
}

bool Index::spend_ballast() {
  is_cramped_ = true;
  return folder_.spend_ballast();
}

template <typename Action>
void Index::with_ballast(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    if (!error.is_out_of_space() || !spend_ballast()) throw;
    action();
  }
}

void Index::write(const std::function<void(Db&)>& change) {
  if (read_only_) fail(EROFS, "the store is open read-only");
  const Lock lock(write_mutex_);
  transact(change);
}

void Index::transact(const std::function<void(Db&)>& change) {
  if (failed_sync_) throw Error(*failed_sync_);
  // A log that took the last free space could never be copied into the database.
  sqlite3_wal_autocheckpoint(writer_->native(), is_cramped_ ? kCrampedLogPages : log_pages_);
  const int64_t changes = sqlite3_total_changes64(writer_->native());
  try {
    writer_->transact(change);
  } catch (const Error& error) {
    if (!error.is_out_of_space()) throw;
    if (spend_ballast()) keep_room_in_database();
    // Once the log is copied into the database, its space is written over rather than extended.
    writer_->run("PRAGMA wal_checkpoint(RESTART)");
    writer_->transact(change);
  }
  // A commit that changed nothing must not set off syncing and collection.
  if (sqlite3_total_changes64(writer_->native()) != changes) ++commits_;
}

void Index::sync() {
  if (read_only_) return;
  const Lock lock(sync_mutex_);
  sync_locked();
}

void Index::sync_locked() {
  Lock lock(write_mutex_);
  if (synced_commits_ == commits_ && journal_.is_current()) return;
  const uint64_t epoch = writer_->setting("epoch") + 1;
  transact([&](Db& db) { db.set_setting("epoch", epoch); });
  const uint64_t commits = commits_;
  const Snapshot snapshot = read();
  snapshot->setting("epoch");  // The first read fixes what the snapshot shows.
  const std::set<Journal::RowId> changed = std::exchange(changed_, {});
  lock.unlock();

  sync_log();
  try {
    with_ballast([&] {
      sync_mutex_.assume_held();
      journal_.commit(*snapshot, changed, epoch);
    });
  } catch (const Error& error) {
    if (!error.is_out_of_space() || journal_.size() == journal_.snapshot_size()) throw;
    // Changes have used up its room, and a snapshot in their place takes less.
    journal_.discard();
    journal_.commit(*snapshot, changed, epoch);
  }
  synced_commits_ = commits;
}

void Index::sync_log() {
  try {
    log_->sync();
  } catch (const Error& error) {
    // The kernel may have dropped the pages, and a second try would claim success.
    const Lock lock(write_mutex_);
    failed_sync_ = Error(
        EIO, fmt::format("{}; the store takes no changes until it is mounted again", error.what()));
    throw Error(*failed_sync_);
  }
}

bool Index::keep_room(uint64_t for_names, uint64_t for_blocks) {
  // Every change passes through the log, and must fit there whole.
  constexpr uint64_t kSmallChange = kLeastRoom * 3 / 4;
  const uint64_t quarter = (kLeastRoom - kSmallChange + for_names) / 4;
  if (folder_.has_ballast()) is_cramped_ = false;
  const Lock syncing(sync_mutex_);
  const bool journal_has_room = keep_spare_room(folder_.os(), folder_.journal(), quarter);
  const Lock writing(write_mutex_);
  // Blocks that are no longer used gain a short row in the database before they go.
  vfs_.keep_room(
      {.database = 2 * quarter + for_blocks / 8, .log = kSmallChange + quarter + for_blocks});
  return keep_room_in_database() && journal_has_room;
}

bool Index::keep_room_in_database() {
  Os& os = folder_.os();
  const SqliteVfs::Room room = vfs_.room();
  const bool log_has_room = keep_spare_room(os, StoreFolder::log_of(folder_.index()), room.log);
  // New pages wait in the log, which cannot be used again until they fit in the database.
  const uint64_t whole = writer_->number("PRAGMA page_count") * SqliteVfs::kPageBytes;
  const uint64_t waiting =
      whole - std::min(whole, os.open(folder_.index(), Os::Open::read)->size());
  return keep_spare_room(os, folder_.index(), waiting + room.database) && log_has_room;
}

void Index::trim() {
  if (read_only_) return;
  const Lock syncing(sync_mutex_);
  sync_locked();
  const Lock writing(write_mutex_);
  // A reader that is slow to finish only puts the trimming off.
  Db& db = *writer_;
  db.set_patience(100);
  const std::shared_ptr<void> hurried(nullptr,
                                      [&](void*) { db.set_patience(Db::kUsualPatienceMs); });
  with_ballast([&] {
    if (!is_nearly_full(folder_.os().space(folder_.path())) &&
        db.number("PRAGMA freelist_count") > 0) {
      db.run("PRAGMA incremental_vacuum");
    }
    db.run("PRAGMA wal_checkpoint(TRUNCATE)");
  });
}

void Index::compact() {
  // VACUUM works on a copy in memory.
  constexpr uint64_t kLargestRewritten = 64 * kMiB;
  const uint64_t size = folder_.os().open(folder_.index(), Os::Open::read)->size();
  const DiskSpace space = folder_.os().space(folder_.path());
  if (size > kLargestRewritten || is_nearly_full(space) || space.available < 4 * size) return;
  {
    const Lock syncing(sync_mutex_);
    const Lock writing(write_mutex_);
    writer_->run_script("VACUUM");
    journal_.discard();
  }
  trim();
}

std::optional<std::string> Index::check_database() {
  try {
    folder_.os().open(folder_.index(), Os::Open::read)->forget_cached();
    Db uncached(folder_.index(), vfs_.name(), false);
    Rows verdict = uncached.query("PRAGMA integrity_check(1)");
    if (verdict.next() && verdict.text(0) == "ok") return std::nullopt;
    SqliteVfs::take_failure();
    return "the index is damaged; while the store is not mounted, "
           "`ckptfs verify --repair --store STORE` rebuilds it";
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return error.what();
  }
}

bool Index::check_journal(bool repair) {
  const Lock lock(sync_mutex_);
  if (!read_only_) sync_locked();
  const Journal::Scan scan = journal_.scan(nullptr);
  const bool whole = scan.epoch != 0 && (read_only_ || scan.whole_size == journal_.size());
  if (!whole && repair && !read_only_) {
    journal_.discard();
    sync_locked();
  }
  return whole;
}

}  // namespace ckptfs
