#pragma once

#include "store/core/core.h"
#include "store/open_file.h"
#include "store/store.h"
#include "store/upkeep/upkeep.h"

namespace ckptfs {

// The inside of a Store. Thread-safe.
struct Store::Parts {
  Parts(const std::string& path, const StoreOptions& options) : core(path, options) {
    core.reload_if_open = [this](Ino ino) {
      if (const auto file = find_open(ino)) file->reload();
    };
  }

  // Null unless the inode is open.
  std::shared_ptr<OpenFile> find_open(Ino ino);

  Core core;
  std::optional<Upkeep> upkeep;  // made once the store has recovered
  std::atomic<bool> can_lend = false;
  Mutex mutex;
  std::unordered_map<Ino, std::weak_ptr<OpenFile>> open_files GUARDED_BY(mutex);
  size_t sweep_at GUARDED_BY(mutex) = 0;
};

}  // namespace ckptfs
