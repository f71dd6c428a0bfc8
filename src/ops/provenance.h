#pragma once

// Where a tag came from. It is kept as JSON in an extended attribute of the tag's folder or loose
// file, so it follows renames, snapshots and the trash.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vfs/tree.h"

namespace ckptfs::ops {

inline constexpr std::string_view kOriginAttribute = "user.ckptfs.origin";

struct Provenance {
  std::string made_by;              // a command's name
  std::vector<std::string> inputs;  // paths in the tree, as they were then
  bool lossy = false;
  std::string note;
};

void record_provenance(Tree& tree, Ino tag, const Provenance& provenance);
// Nothing if the attribute is missing or malformed.
std::optional<Provenance> provenance_of(Tree& tree, Ino tag);

// The attribute's value, for those who set or get it inside a transaction.
std::string serialize_provenance(const Provenance& provenance);
std::optional<Provenance> parse_provenance(std::string_view text);

}  // namespace ckptfs::ops
