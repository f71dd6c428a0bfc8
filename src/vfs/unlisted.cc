#include "vfs/unlisted.h"

#include "base/error.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

bool is_kept_history(std::string_view name, const Inode& inode) {
  return name == kHistoryName && S_ISDIR(inode.mode) && (inode.mode & S_ISVTX) != 0;
}

bool is_kept_history(const IndexView& index, const Inode& inode) {
  return is_kept_history(kHistoryName, inode) &&
         index.lookup(index.parent_of(inode.ino), kHistoryName).value_or(Inode()).ino == inode.ino;
}

Ino make_kept_history(TreeEdit& edit, Ino directory) {
  if (const std::optional<Inode> known = edit.lookup(directory, kHistoryName)) {
    if (S_ISDIR(known->mode)) return known->ino;
    fail(ENOTDIR, "the name {} beside it is taken by a file; rename that", kHistoryName);
  }
  const Inode run = edit.get(directory);
  const Ino made = edit.make({directory, kHistoryName},
                             {.mode = run.mode | S_ISVTX, .uid = run.uid, .gid = run.gid});
  edit.set_mtime(directory, run.mtime);
  return made;
}

void empty_of_kept_weights(TreeEdit& edit, Ino directory, std::string_view name) {
  const std::optional<Inode> folder = edit.lookup(directory, name);
  const auto history = folder ? edit.lookup(folder->ino, kHistoryName) : std::nullopt;
  if (history && is_kept_history(kHistoryName, *history) && edit.list(folder->ino).size() == 1) {
    edit.remove_all({folder->ino, kHistoryName}, true);
  }
}

}  // namespace ckptfs
