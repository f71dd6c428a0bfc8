#pragma once

#include <functional>
#include <map>
#include <set>

#include "vfs/tree.h"

namespace ckptfs::checkpoint {

// One version of a regular file, held for as long as this is. It must not outlive its tree.
struct TagFile {
  std::string path;  // inside the tag; for a checkpoint that is one loose file, its name
  Inode inode;
  std::shared_ptr<const FileView> view;
  uint64_t identity = 0;  // of the view, just before the layout was taken
  std::shared_ptr<const formats::Layout> layout;
};
using SharedFile = std::shared_ptr<const TagFile>;

TagFile open_tag_file(Tree& tree, std::string path, const Inode& inode);

inline constexpr uint64_t kMostTextBytes = 256 * kMiB;
// All of a small file, such as an index. Throws EFBIG past `limit`.
std::string read_as_text(const FileView& file, std::string_view name,
                         uint64_t limit = kMostTextBytes);

// A stored folder, with the names that it had when this was made. A path may have several parts,
// and links that stay inside the store are followed. For one thread at a time. It must not outlive
// its tree.
class Folder {
 public:
  using Entries = std::map<std::string, DirectoryEntry, std::less<>>;

  // `path` leads from the tree's root to `directory`.
  Folder(Tree& tree, std::string path, Ino directory);
  // One that remembers what it and its subfolders were asked. Paths then start at this folder. It
  // follows no link into a hidden folder, since a view could then be made from itself.
  static Folder watched(Tree& tree, Ino directory);

  Tree& tree() const { return *tree_; }
  const std::string& path() const { return path_; }
  std::string_view name() const;

  // These see every name, even that of a broken link.
  const Entries& entries() const;
  bool has(std::string_view name) const { return entries().contains(name); }
  bool has_any(const std::function<bool(std::string_view)>& matches) const;

  // The regular files, in natural order (2 before 10).
  std::vector<std::string> file_names() const;
  // From now on, acts as if it had no such entry.
  void leave_out(const std::string& name);

  // Nothing if `path` is missing, or leads nowhere inside the store.
  std::optional<Inode> find(std::string_view path) const { return follow(path, 0); }
  bool has_file(std::string_view path) const;
  std::optional<Folder> subfolder(std::string_view path) const;

  // Throws ENOENT unless it is a regular file.
  std::shared_ptr<const FileView> view(std::string_view path) const {
    return hold(path, false).view;
  }
  // These also throw EINVAL for a file with a flaw, such as one that is still being written.
  SharedFile open(std::string_view path) const;
  std::string read_text(std::string_view path, uint64_t limit = kMostTextBytes) const;

  // The rest is only for a watched folder.
  // Of the files opened so far and the folders on the way to them, the one that the fewest people
  // may read, or this folder if there are none. Empty if they are private to different people.
  std::optional<Ino> most_private() const;
  // A hash of all the answers so far.
  uint64_t fingerprint() const;
  // Whether they would all be the same now. Thread-safe once the folders are no longer used.
  bool is_unchanged() const;

 private:
  struct Observations;

  void note(Ino subject, std::string question, uint64_t answer,
            std::function<uint64_t()> ask_again) const;
  std::optional<Inode> follow(std::string_view path, uint32_t to_use) const;
  TagFile hold(std::string_view path, bool must_be_whole) const;

  Tree* tree_;
  Ino directory_;
  std::string path_;
  Entries entries_;
  std::set<std::string, std::less<>> left_out_;
  std::shared_ptr<Observations> seen_;  // null unless it is watched
};

}  // namespace ckptfs::checkpoint
