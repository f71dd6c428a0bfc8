#pragma once

#include "checkpoint/overwrite.h"
#include "ops/host/copy.h"
#include "ops/host/stamps.h"

namespace ckptfs::ops {

// What a tree has of a watched folder. Each `path` is that of a tag or a loose file, from the
// folder, and `stamps` are its files as they were judged. For one thread. It must not outlive its
// tree.
class WatchedCopy {
 public:
  WatchedCopy(Tree& tree, std::string folder, std::string destination);

  std::string stored_path(const std::string& path) const;
  bool keeps_weights() const { return tree_.store().retention().weights; }

  bool has(const Stamps& stamps) const { return is_in_tree(destination_, stamps); }
  // Whether it has all of them that `thin` has not dropped.
  bool has_thinned(const std::string& path, Stamps stamps) const;
  // Those of these files of state that it has in another version.
  Stamps newer_state(const Stamps& stamps) const;
  // `all` is the listing of the whole folder.
  checkpoint::Overwrite progress_of_overwrite(const std::string& path, const Stamps& stamps,
                                              const Stamps& all) const;

  // Replaces what it has of `path` in one step. Throws EAGAIN if the files have changed.
  CopyReport take(const std::string& path, const Stamps& stamps);
  // For what may be the last save or half of it. Under a temporary name, which is returned, it is
  // not lost, and not resumed from.
  std::string set_aside(const std::string& path, const Stamps& stamps);
  void remove(const std::string& path);

 private:
  bool is_in_tree(const std::string& top, const Stamps& stamps) const;
  Stamps earlier_save(const std::string& path, bool is_loose) const;
  std::string place_aside(const std::string& path) const;
  void clear_place_aside(const std::string& path);

  Tree& tree_;
  const std::string folder_;
  const std::string destination_;
};

}  // namespace ckptfs::ops
