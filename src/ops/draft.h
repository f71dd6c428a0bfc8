#pragma once

#include <string>
#include <string_view>

#include "vfs/tree.h"

namespace ckptfs::ops {

// Where a new tag goes.
struct Destination {
  Ino directory = kRootIno;
  std::string name;
};
// Makes missing parent folders. Throws EEXIST if `path` exists.
Destination prepare_destination(Tree& tree, std::string_view path);
// Throws EEXIST. It lets a command fail before its long work; only publishing is atomic.
void require_unused_path(Tree& tree, const std::string& path);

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

  // Has the files under `target` coded against those under `base`, while the draft lasts.
  void prefer_base(Ino target, Ino base) {
    bases_.push_back(tree_.store().prefer_base(target, base));
  }
  // Packs what has been written so far. No other file of the store can hold that up or fail it.
  void pack(const Progress& progress);
  // Packs it, then durably gives it its real name.
  void publish(const Progress& progress = {});

 private:
  void remove_abandoned_drafts();

  Tree& tree_;
  std::string path_;
  std::string final_name_;
  std::string name_;
  Ino directory_ = kRootIno;
  std::vector<Store::BasePreference> bases_;
};

// A folder to work in, which no program and no remote sees. Destruction discards what is in it,
// without the trash. Not thread-safe, but several may exist side by side.
class Scratch {
 public:
  explicit Scratch(Tree& tree);
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  Ino directory() const { return directory_; }
  std::string path() const;

  // For those that a crash left, before any is made.
  static void discard_all(Tree& tree);

 private:
  Tree& tree_;
  const std::string name_;
  Ino directory_ = 0;
};

}  // namespace ckptfs::ops
