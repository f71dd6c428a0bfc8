#pragma once

// Copies that share their source's contents. Each is one transaction, and reads no file's data.

#include <string>
#include <string_view>
#include <vector>

#include "vfs/tree.h"

namespace ckptfs::ops {

// Makes `name` in `directory` a writable copy of a file or a whole folder, with its owners, modes,
// times, extended attributes and inner hard links. A file that is being written is copied as far
// as it has come, and the copy counts as interrupted.
Inode clone_into(Tree& tree, Ino source, Ino directory, std::string_view name);

struct SnapshotReport {
  uint64_t files = 0;
  uint64_t bytes = 0;
  // Paths in the snapshot that may not be what its user expects.
  std::vector<std::string> unfinished;     // files that were being written, or were interrupted
  std::vector<std::string> outside_links;  // symbolic links whose targets are not kept with it
};

// Makes `path`, with any missing parents, a copy of what `source` names: frozen unless `writable`.
// Its names are durable on return, and its bytes as soon as the source's are.
SnapshotReport make_snapshot(Tree& tree, const std::string& source, const std::string& path,
                             bool writable);
// Moves a whole frozen snapshot to the trash.
SnapshotReport delete_snapshot(Tree& tree, const std::string& path);
// Freezes `restored`, a copy of `deleted`, if that was a whole snapshot.
void refreeze_snapshot(TreeEdit& edit, const Inode& deleted, Ino restored);

}  // namespace ckptfs::ops
