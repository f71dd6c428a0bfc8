#pragma once

// What can still be read of deleted files, from the trash and from the mount's remote. Nothing here
// holds a file's bytes or asks the remote. Thread-safe.

#include <map>
#include <memory>
#include <set>
#include <string>

#include "vfs/tree.h"

namespace ckptfs {

struct DeletedFile {
  Inode inode;      // its number is 0 unless it is in the trash
  Bytes reference;  // otherwise, for RemoteFiles::open(); empty if it has no bytes
};

// A file, or a folder with all that was removed together with it.
struct Deletion {
  Time time = 0;
  std::map<std::string, DeletedFile> files;  // by the paths that they had
};

// The names in `folder` for which last_deletion() finds something.
std::set<std::string> deleted_names(Tree& tree, const std::string& folder);
// Whether there are any. This is quick when asked again.
bool has_deleted_names(Tree& tree, const std::string& folder);

// Null if nothing is left of what was at `path`.
std::shared_ptr<const Deletion> last_deletion(Tree& tree, const std::string& path);

}  // namespace ckptfs
