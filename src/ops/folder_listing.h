#pragma once

#include <functional>
#include <map>

#include "vfs/tree.h"

namespace ckptfs::ops {

// The names in a folder at one moment. It must not outlive its tree.
class FolderListing {
 public:
  using Entries = std::map<std::string, DirectoryEntry, std::less<>>;

  FolderListing(Tree& tree, std::string path, Ino ino);

  Tree& tree() const { return *tree_; }
  const std::string& path() const { return path_; }
  std::string_view name() const;
  const Entries& entries() const { return entries_; }

  bool has(std::string_view name) const { return entries_.contains(name); }
  bool has_any(const std::function<bool(std::string_view)>& matches) const;
  // Follows links. Nothing if `name` is missing, or leads nowhere inside the store.
  std::optional<Inode> find(std::string_view name) const;
  // These throw ENOENT where find() gives nothing, and text() throws EFBIG for a huge file.
  std::shared_ptr<const FileView> view(std::string_view name) const;
  std::string text(std::string_view name) const;

 private:
  Tree* tree_;
  std::string path_;
  Entries entries_;
};

}  // namespace ckptfs::ops
