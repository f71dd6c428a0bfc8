#pragma once

#include <string>
#include <string_view>

#include "vfs/tree.h"

namespace ckptfs::ops {

// A node that belongs to the user of this process.
NewNode own_node(uint32_t mode);

// Where a new tag goes.
struct Destination {
  Ino directory = kRootIno;
  std::string name;
};
// Makes missing parent folders. Throws EEXIST if `path` exists.
Destination prepare_destination(Tree& tree, std::string_view path);
// Throws EEXIST. It lets a command fail before its long work; only publishing is atomic.
void require_unused_path(Tree& tree, const std::string& path);
bool is_draft_name(std::string_view name);

// Makes a new tag or file appear whole or not at all. Build it as name() in directory(), then
// publish(); destruction before that removes it. What a crash leaves goes with the next draft in
// the same folder. Not thread-safe, but drafts may be made side by side.
class Draft {
 public:
  // Makes missing parent folders. Throws EEXIST if `path` exists.
  Draft(Tree& tree, std::string_view path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  Ino directory() const { return directory_; }
  const std::string& name() const { return name_; }

  // Packs what was written, then durably gives it its real name.
  void publish(const Progress& progress = {});

 private:
  void remove_abandoned_drafts();

  Tree& tree_;
  std::string path_;
  std::string final_name_;
  std::string name_;
  Ino directory_ = kRootIno;
};

}  // namespace ckptfs::ops
