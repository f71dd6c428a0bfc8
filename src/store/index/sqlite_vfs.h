#pragma once

#include <memory>
#include <optional>

#include "base/error.h"
#include "base/os.h"

namespace ckptfs {

// Carries one database's I/O through the OS seam, and keeps a checksum at the end of each page.
// One process owns a store, so the WAL's shared memory and locks live on the heap. Thread-safe.
// It must outlive the connections that use it.
class SqliteVfs {
 public:
  static constexpr int kPageBytes = 4096;
  static constexpr int kChecksumBytes = 8;

  SqliteVfs(Os& os, bool read_only);
  ~SqliteVfs();

  const char* name() const;

  // The error behind this thread's last failed SQLite I/O.
  static std::optional<Error> take_failure();

  struct Shared;

 private:
  std::unique_ptr<Shared> shared_;
};

}  // namespace ckptfs
