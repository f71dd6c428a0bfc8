#pragma once

// The names of a format 1 remote, which kept a record for each push of a tag. They are read, and
// never written. docs/format.md has the bytes.

#include <map>

#include "remote/records/operation.h"

namespace ckptfs::remote {

inline constexpr uint64_t kTagRecordLimit = 32 * kMiB;

struct TagRecord {
  std::vector<Operation> puts;
  // The entries of other records that this one ends: those records' names, with the paths.
  std::vector<std::pair<Digest, std::string>> ends;

  // Throws a damage error for anything that a tree could not hold.
  static TagRecord parse(ByteView bytes);
};

// The entries that no record ends.
LogRecord living_entries(const std::map<Digest, TagRecord>& records);

}  // namespace ckptfs::remote
