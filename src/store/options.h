#pragma once

#include <algorithm>
#include <functional>
#include <optional>

#include "base/os.h"

namespace ckptfs {

class RemoteFiles;
class Store;

// Free space that writers may not take, so that packing and collection can always work.
inline uint64_t disk_reserve(const DiskSpace& space) {
  return std::clamp(space.total / 16, 2 * kMiB, 256 * kMiB);
}

// From here on, another program may fill the disk between two looks at it.
inline bool is_nearly_full(const DiskSpace& space) {
  return space.available < 4 * disk_reserve(space);
}

// A filesystem refuses a large write before its very last block is gone.
inline bool is_full(const DiskSpace& space) {
  return space.available < kMiB;
}

inline constexpr uint32_t kKeepAll = UINT32_MAX;

// How long old data stays. A store remembers it, so that commands on an unmounted store agree
// with its last mount.
struct Retention {
  uint32_t keep = 1;           // complete previous versions of each file
  Time trash = 600 * kSecond;  // how long deleted files stay restorable
  bool weights = false;        // new history is held until its weights have been kept
};

struct StoreOptions {
  Os* os = &Os::real();  // borrowed; must outlive the store
  bool create = false;   // make the store if the folder is missing or empty
  bool read_only = false;
  uint64_t cache_bytes = 512 * kMiB;
  unsigned threads = 0;  // 0: one for each usable CPU
  // Without it, nothing is packed, collected or made durable until a call asks for it.
  bool background = true;
  std::optional<uint32_t> keep;  // unset: as the store remembers
  std::optional<Time> trash;
  std::optional<bool> keep_weights;
  // Without it, files that are only on a remote cannot be read.
  std::function<std::unique_ptr<RemoteFiles>(Store&)> make_remote_files;
};

}  // namespace ckptfs
