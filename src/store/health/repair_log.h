#pragma once

#include "base/mutex.h"
#include "store/core/folder.h"
#include "store/status.h"

namespace ckptfs {

// The latest repairs, kept across mounts, since a disk that needs them may be about to fail.
// Thread-safe. It borrows the folder.
class RepairLog {
 public:
  RepairLog(const StoreFolder& folder, bool read_only);

  // A failure to keep it on disk is only logged.
  void add(const std::string& text);
  // Oldest first.
  std::vector<Repair> all() { return *repairs_.lock(); }

 private:
  const StoreFolder& folder_;
  const bool read_only_;
  Guarded<std::vector<Repair>> repairs_;
};

}  // namespace ckptfs
