#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "store/file_view.h"
#include "store/inode.h"

namespace ckptfs {
class Tree;
}

namespace ckptfs::joined {

// One version of a stored file, held for as long as this is. It must not outlive its tree.
struct StoredFile {
  std::string path;  // from the folder that was first opened, such as "global_step5/rank0.pt"
  Ino ino = 0;
  std::shared_ptr<const FileView> view;
  uint64_t identity = 0;                          // of the view, just before the layout was taken
  std::shared_ptr<const formats::Layout> layout;  // as inspect() gives it
};
using SharedFile = std::shared_ptr<const StoredFile>;

// A stored folder, in which a reader finds a checkpoint's files. Paths may have several parts, and
// links that stay inside the store are followed. Cheap to copy. For one thread at a time.
class Folder {
 public:
  Folder(Tree& tree, Ino directory);

  // From the folder that was first opened, so empty for that one.
  const std::string& path() const { return path_; }
  // The names of the regular files, and of the subfolders, in natural order (2 before 10).
  std::vector<std::string> file_names() const;
  std::vector<std::string> folder_names() const;

  bool has_file(std::string_view path) const;
  // None unless it is a folder.
  std::optional<Folder> subfolder(std::string_view path) const;
  // Throws ENOENT if it is missing, and EINVAL if it is known not to be whole: cut short,
  // interrupted or still being written. Both messages name the file.
  SharedFile open(std::string_view path) const;
  // All of a small file, such as an index. Throws as open() does, and EFBIG past `limit`.
  std::string read_text(std::string_view path, uint64_t limit) const;

  // Of the files opened so far and the folders on the way to them, the one that the fewest people
  // may read, or this folder if there are none. Empty if they are private to different people.
  std::optional<Ino> most_private() const;

  // A hash of what the methods above, on this folder and on all that came from it, have seen.
  uint64_t fingerprint() const;
  // Whether they would all see the same now. Thread-safe once the folders are no longer used.
  bool is_unchanged() const;

 private:
  struct Observations;
  std::shared_ptr<Observations> seen_;
  Ino directory_;
  std::string path_;
};

}  // namespace ckptfs::joined
