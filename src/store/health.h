#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <vector>

#include "base/os.h"
#include "store/blocks/block.h"

namespace ckptfs {

// Gives the bytes of a block from a remote, or an empty buffer. Called from many threads.
using FetchBlock = std::function<Buffer(const BlockRecord&)>;

struct DamagedFile {
  std::string path;
  bool is_history = false;  // an overwritten or deleted version
  uint64_t size = 0;
  uint64_t lost_bytes = 0;
  std::vector<std::string> tensors;  // those that have lost bytes
  bool is_mendable = false;          // parity or a remote has those bytes, so reads succeed
};

struct HealthReport {
  uint64_t files = 0;
  uint64_t blocks = 0;
  std::vector<DamagedFile> damaged;   // by path
  std::vector<std::string> problems;  // with the store's own files
  std::vector<std::string> repairs;

  bool is_sound() const { return damaged.empty() && problems.empty(); }
  bool is_mendable() const { return std::ranges::all_of(damaged, &DamagedFile::is_mendable); }
};

// Makes a store that nobody has open fit to open: restores its format file, and rebuilds a lost or
// corrupt index from the journal and the packs. Nothing is deleted; what cannot be used is moved
// to the store's `damaged` folder. Returns what was done, which is nothing for a sound store.
std::vector<std::string> repair_unopened_store(const std::string& path, Os& os);

}  // namespace ckptfs
