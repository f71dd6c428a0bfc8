#pragma once

#include <set>

#include "store/core/folder.h"
#include "store/index/db.h"

namespace ckptfs {

// A second copy of the index's names and manifests, from which a lost index is rebuilt: one whole
// snapshot, then the rows changed at each sync. Not thread-safe.
class Journal {
 public:
  struct RowId {
    size_t table = 0;  // in kJournaledTables
    int64_t id = 0;
    auto operator<=>(const RowId&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  struct Scan {
    uint64_t epoch = 0;       // of the last whole commit; 0 if there is none
    uint64_t whole_size = 0;  // up to the end of that commit
    uint64_t file_size = 0;
  };

  explicit Journal(const StoreFolder& folder) : folder_(folder) {}

  // Reads the file up to its first flaw. With `into`, also applies its whole commits there.
  Scan scan(Db* into) const;

  // Takes the file as matching the index, if it has this size.
  bool resume(uint64_t size, uint64_t snapshot_size);
  // Has the next commit write a new snapshot.
  void discard() { file_.reset(); }
  bool is_current() const { return file_ != nullptr; }
  uint64_t size() const { return size_; }
  uint64_t snapshot_size() const { return snapshot_size_; }

  // Durably records the `changed` rows as `db` shows them, or all rows when that is due.
  void commit(Db& db, std::set<RowId> changed, uint64_t epoch);

 private:
  void append(Db& db, uint64_t epoch);
  bool try_to_write_anew(Db& db, uint64_t epoch);
  void write_anew(Db& db, uint64_t epoch);

  const StoreFolder& folder_;
  std::unique_ptr<File> file_;
  std::set<RowId> unwritten_;  // by commits that found the disk full
  uint64_t size_ = 0;
  uint64_t snapshot_size_ = 0;
};

}  // namespace ckptfs
