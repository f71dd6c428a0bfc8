#pragma once

#include <map>
#include <string>

#include "base/os.h"

// What a listing shows of the files in a watched folder. Plain values, and thread-safe functions.
namespace ckptfs::ops {

struct Stamp {
  uint32_t type = 0;
  uint64_t size = 0;
  Time mtime = 0;
  std::string target;

  bool operator==(const Stamp&) const = default;
};
// Files and links, by their paths from the watched folder.
using Stamps = std::map<std::string, Stamp>;

bool is_temporary_path(std::string_view path);
bool is_state_path(std::string_view path);

// Those at and below `path`.
Stamps part_of(const Stamps& all, const std::string& path);
// The loose files of a run that each save writes over, if an optimizer's is among them.
Stamps saved_together(const Stamps& all, const std::string& run);
bool has_optimizer(const Stamps& stamps);
Time last_written(const Stamps& stamps);

}  // namespace ckptfs::ops
