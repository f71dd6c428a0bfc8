#pragma once

#include "remote/records/catalog.h"
#include "remote/remote.h"

namespace ckptfs::remote {

// The log of one remote: a few objects, each a set of operations. Pushes add one at a time and
// merge the small ones, so that a single listing shows them all however long the history is.
// Thread-safe. It borrows the remote.
class Log {
 public:
  explicit Log(Remote& remote) : remote_(remote) {}

  // Fetches the objects that are new. With none gone or new, it returns the same catalog.
  std::shared_ptr<const Catalog> refresh();
  // The latest result of refresh(), or null.
  std::shared_ptr<const Catalog> catalog() { return *catalog_.lock(); }

  // The caller of the rest holds a lease.
  // Makes a format 1 remote one of format 2. It can be stopped at any point and run again.
  void upgrade();
  // All of them take effect at once.
  void append(std::vector<Operation> operations);
  // Merges objects if there are many.
  void compact();
  // Replaces all of `catalog` by `operations`, at once.
  void rewrite(const Catalog& catalog, std::vector<Operation> operations);

 private:
  ObjectSizes list_steadily();
  std::shared_ptr<const Catalog> read_format_1(const std::shared_ptr<const Catalog>& before);
  void replace(LogRecord merged);
  template <typename Record>
  bool fetch_records(ObjectKind kind, const std::vector<Digest>& names, uint64_t size_limit,
                     std::map<Digest, Record>& records, std::vector<std::string>& damage);

  Remote& remote_;
  Guarded<std::shared_ptr<const Catalog>> catalog_;
  // Tells which of several refreshes under way began last. None waits for another.
  std::atomic<uint64_t> refreshes_ = 0;
  uint64_t stored_refresh_ = 0;  // guarded with the catalog
};

}  // namespace ckptfs::remote
