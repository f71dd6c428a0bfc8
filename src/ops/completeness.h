#pragma once

#include <span>

#include "ops/folder_listing.h"

// Whether a save reached its end. These read metadata and no tensor data, so they do not look for
// damage. A reason is "" when nothing is wrong. Thread-safe.
namespace ckptfs::ops {

// Whether a regular file holds weights or training state, by its name or else by its content.
bool is_state_file(Tree& tree, std::string_view name, const Inode& file);

// Completes a sentence that starts with the file's name: "is empty".
std::string why_file_is_incomplete(Tree& tree, std::string_view name, const Inode& file);

// The files of a tag at one moment, without its logs. It must not outlive its tree.
class TagFiles {
 public:
  TagFiles(Tree& tree, const std::string& path, Ino ino);

  const FolderListing& top() const { return folders_.front(); }
  // The latest mtime of its weights and training state; nothing if it has none.
  std::optional<Time> written() const { return written_; }

  // `earlier` holds the saves just before it in its series, nearest first. They show what a
  // writer that marks no end would have gone on to write.
  std::string why_incomplete(std::span<const TagFiles> earlier = {}) const;

 private:
  struct Member {
    size_t folder;
    std::string name;
    Inode inode;  // of a link only if that leads nowhere inside the store
    bool is_state;
  };

  void add_entries(size_t folder);
  std::string path_in_tag(size_t folder, std::string_view name) const;
  std::string why_member_is_incomplete(const Member& member) const;
  bool is_superseded(const Member& temporary) const;
  std::string why_less_than(std::span<const TagFiles> earlier) const;
  std::map<std::string, std::string> state_by_role() const;

  std::vector<FolderListing> folders_;
  std::vector<Member> members_;
  std::optional<Time> written_;
};

}  // namespace ckptfs::ops
