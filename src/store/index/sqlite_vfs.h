#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/error.h"
#include "base/os.h"

namespace ckptfs {

// Carries one database's I/O through the OS seam, and checks every read: by a checksum at the end
// of each page of the database, and by one in memory for each page of the WAL.
// One process owns a store, so the WAL's shared memory and locks live on the heap. Thread-safe.
// It must outlive the connections that use it.
class SqliteVfs {
 public:
  static constexpr int kPageBytes = 4096;
  static constexpr int kChecksumBytes = 8;

  SqliteVfs(Os& os, bool read_only);
  ~SqliteVfs();

  const char* name() const;

  // The spare room that each file is given back when SQLite truncates it.
  struct Room {
    uint64_t database = 0;
    uint64_t log = 0;
  };
  void keep_room(Room room);
  Room room() const;

  // The error behind this thread's last failed SQLite I/O.
  static std::optional<Error> take_failure();

  // To make or drop a table, SQLite moves a page away and then reads the place where it was, which
  // may never have been written. While `change` runs on this thread, a page past the end of the
  // file is therefore no sign that the file was cut short.
  static void while_moving_pages(const std::function<void()>& change);

  struct Shared;

 private:
  std::unique_ptr<Shared> shared_;
};

}  // namespace ckptfs
