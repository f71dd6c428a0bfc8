#pragma once

#include "store/core.h"
#include "store/upkeep/upkeep.h"

namespace ckptfs {

// An open store, recovered from any crash, with its background work running. Thread-safe.
class Store : public Core {
 public:
  Store(const std::string& path, const StoreOptions& requested);
  ~Store();

  Upkeep& upkeep() { return *upkeep_; }
  Status status();

 private:
  void recover();

  std::unique_ptr<Upkeep> upkeep_;
};

}  // namespace ckptfs
