#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <optional>

#include "store/index/db.h"
#include "store/index/journal.h"
#include "store/index/sqlite_vfs.h"

namespace ckptfs {

// The store's SQLite database: one writer and any number of readers, who never wait for it. A
// commit survives the death of the process at once, and power loss after sync(). Thread-safe.
class Index {
 public:
  // One consistent view of the index, for the thread that holds it. Hold it briefly.
  class Snapshot {
   public:
    Snapshot(const Snapshot&) = delete;
    Snapshot& operator=(const Snapshot&) = delete;
    ~Snapshot();

    Db& operator*() const { return *db_; }
    Db* operator->() const { return db_.get(); }

   private:
    friend class Index;
    explicit Snapshot(Index& index);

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
  // Syncs, then shrinks the database's files to what they hold.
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
  void transact(const std::function<void(Db&)>& change);
  void with_ballast(const std::function<void()>& action);
  void adopt_journal();
  void sync_log();
  void sync_locked();

  const StoreFolder& folder_;
  const bool read_only_;
  SqliteVfs vfs_;
  std::atomic<uint64_t> commits_ = 0;

  // Locks are taken in the order in which they are declared.
  std::mutex sync_mutex_;
  Journal journal_;
  std::unique_ptr<File> log_;
  uint64_t synced_commits_ = 0;

  std::mutex write_mutex_;
  std::unique_ptr<Db> writer_;
  std::set<Journal::RowId> changed_;
  std::optional<Error> failed_sync_;

  std::mutex readers_mutex_;
  std::vector<std::unique_ptr<Db>> idle_readers_;
};

}  // namespace ckptfs
