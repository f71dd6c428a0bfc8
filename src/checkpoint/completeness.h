#pragma once

#include <span>

#include "checkpoint/folder.h"

// Whether a save reached its end, and can be read. Only require_readable() reads tensor data. A
// reason is "" when nothing is wrong. Thread-safe.
namespace ckptfs::checkpoint {

// Whether a regular file holds weights or training state, by its name or else by its content.
bool is_state_file(Tree& tree, std::string_view name, const Inode& file);

// Completes a sentence that starts with the file's name: "is empty".
std::string why_file_is_incomplete(Tree& tree, std::string_view name, const Inode& file);

// The same, as a whole sentence, for the file called `name` beside `path`, if there is one.
std::string why_file_beside_is_incomplete(Tree& tree, std::string_view path, std::string_view name);

// Throws what a read of the files at or below `top` would. It reads 256 MiB, smallest files first,
// and of the rest only those that are in doubt.
void require_readable(Tree& tree, const Inode& top);

// Whether the store or the remote has lost bytes of a file at or below `top`, as far as is known
// or a look at the small files shows.
bool is_damaged(Tree& tree, const Inode& top);

// The files of a tag at one moment, without its logs and without the state of earlier attempts (see
// attempts.h). It must not outlive its tree.
class TagFiles {
 public:
  TagFiles(Tree& tree, const std::string& path, Ino ino);

  const Folder& top() const { return folders_.front(); }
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

  // The files whose paths differ only in their numbers.
  struct Kind {
    std::string first_path;
    size_t count = 0;  // 0 if their own names or metadata tell how many there must be
    uint64_t largest = 0;
  };

  void add_entries(size_t folder);
  std::string why_own_files_fall_short(std::span<const TagFiles> earlier) const;
  bool would_be_loaded(const Member& left_out) const;
  std::string path_in_tag(size_t folder, std::string_view name) const;
  std::string why_member_is_incomplete(const Member& member) const;
  bool is_superseded(const Member& temporary) const;
  std::string why_less_than(std::span<const TagFiles> earlier) const;
  std::map<std::string, Kind> state_by_pattern() const;

  std::vector<Folder> folders_;
  Time attempt_start_;
  std::vector<Member> members_;
  std::vector<Member> left_out_;  // of earlier attempts
  std::optional<Time> written_;
};

}  // namespace ckptfs::checkpoint
