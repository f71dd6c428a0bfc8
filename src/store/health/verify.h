#pragma once

#include "store/store.h"

namespace ckptfs {

struct DamagedFile {
  std::string path;
  bool is_history = false;  // an overwritten or deleted version
  uint64_t size = 0;
  uint64_t lost_bytes = 0;
  std::vector<std::string> tensors;  // those that have lost bytes
};

struct HealthReport {
  uint64_t files = 0;
  uint64_t blocks = 0;
  std::vector<DamagedFile> damaged;   // by path
  std::vector<std::string> problems;  // with the store's own files
  std::vector<std::string> repairs;

  bool is_sound() const { return damaged.empty() && problems.empty(); }
};

// Reads every stored byte from disk and decodes every block. Packing and collection wait
// meanwhile. With `repair`, rewrites the journal and the packs' tables where they are damaged.
HealthReport verify_store(Store& store, bool repair, const Progress& progress);

}  // namespace ckptfs
