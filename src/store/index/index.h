#pragma once

#include <atomic>
#include <functional>
#include <optional>

#include "base/mutex.h"
#include "store/index/db.h"
#include "store/index/journal.h"
#include "store/index/sqlite_vfs.h"

namespace ckptfs {

// The store's SQLite database: one writer and any number of readers, who never wait for it. A
// commit survives the death of the process at once, and power loss after sync(). Thread-safe.
class Index {
 public:
  static constexpr uint64_t kLeastRoom = 128 * kKiB;

  // One consistent view of the index, for the thread that holds it. Hold it briefly.
  class Snapshot {
   public:
    explicit Snapshot(Index& index);
    Snapshot(const Snapshot&) = delete;
    Snapshot& operator=(const Snapshot&) = delete;
    ~Snapshot();

    Db& operator*() const { return *db_; }
    Db* operator->() const { return db_.get(); }

   private:
    Index& index_;
    std::unique_ptr<Db> db_;
  };

  // Writes a new, durable database at `path` with the schema and whatever `fill` adds.
  static void create(Os& os, const std::string& path, const std::function<void(Db&)>& fill);

  Index(const StoreFolder& folder, bool read_only);
  ~Index();

  Snapshot read() { return Snapshot(*this); }
  // Runs `change` as one transaction. On a full disk it gives up the ballast and runs it again.
  void write(const std::function<void(Db&)>& change);

  // Makes every commit so far durable, in the database and in the journal.
  void sync();
  // Gives the index's files spare room, and says whether they have it: kLeastRoom, `for_names` to
  // grow by, and `for_blocks` to change in one transaction. They keep it when they shrink or are
  // written anew.
  bool keep_room(uint64_t for_names, uint64_t for_blocks);
  // Syncs, then shrinks the database's files to what they hold, unless the disk is nearly full.
  void trim();
  // As trim(), but rewrites both files, which takes room and holds up writers meanwhile.
  void compact();
  // Reads the whole database from disk, and returns what is wrong with it, if anything.
  std::optional<std::string> check_database();
  // Whether the journal is whole. If it is not, and `repair` is set, writes it anew.
  bool check_journal(bool repair);

  // Counts commits, so that idle work can tell whether anything has happened.
  uint64_t commits() const { return commits_; }

 private:
  void transact(const std::function<void(Db&)>& change) REQUIRES(write_mutex_);
  bool spend_ballast();
  template <typename Action>
  void with_ballast(const Action& action);
  bool keep_room_in_database() REQUIRES(write_mutex_);
  void sync_log() REQUIRES(sync_mutex_);
  void sync_locked() REQUIRES(sync_mutex_);

  const StoreFolder& folder_;
  const bool read_only_;
  const int log_pages_;
  SqliteVfs vfs_;
  std::atomic<uint64_t> commits_ = 0;
  std::atomic<bool> is_cramped_ = false;  // from meeting a full disk until the ballast is back

  // Locks are taken in the order in which they are declared.
  Mutex sync_mutex_;
  Journal journal_ GUARDED_BY(sync_mutex_);
  std::unique_ptr<File> log_ GUARDED_BY(sync_mutex_);
  uint64_t synced_commits_ GUARDED_BY(sync_mutex_) = 0;

  Mutex write_mutex_;
  std::unique_ptr<Db> writer_ GUARDED_BY(write_mutex_);
  std::set<Journal::RowId> changed_ GUARDED_BY(write_mutex_);
  std::optional<Error> failed_sync_ GUARDED_BY(write_mutex_);

  Mutex readers_mutex_;
  std::vector<std::unique_ptr<Db>> idle_readers_ GUARDED_BY(readers_mutex_);
};

}  // namespace ckptfs
