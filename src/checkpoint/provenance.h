#pragma once

// Where a tag came from. It is kept as JSON in an extended attribute of the tag's folder or loose
// file, so it follows renames, snapshots and the trash.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "vfs/tree.h"

namespace ckptfs::checkpoint {

inline constexpr std::string_view kOriginAttribute = "user.ckptfs.origin";
inline constexpr std::string_view kSnapshotCommand = "snapshot";

struct Provenance {
  std::string made_by;              // a command's name
  std::vector<std::string> inputs;  // paths in the tree, as they were then
  bool lossy = false;
  std::string note;
  Time time = 0;  // when it was made; files that are newer were saved over it
};

void record_provenance(TreeEdit& edit, Ino tag, const Provenance& provenance);
// Nothing if the attribute is missing or malformed.
std::optional<Provenance> provenance_of(const IndexView& index, Ino tag);
inline std::optional<Provenance> provenance_of(Tree& tree, Ino tag) {
  return provenance_of(tree.store().read(), tag);
}
// That of the lossy tag which it is, or is a part of.
std::optional<Provenance> lossy_origin(const IndexView& index, Ino ino);

}  // namespace ckptfs::checkpoint
