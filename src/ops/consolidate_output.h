#pragma once

#include <optional>

#include "ops/draft.h"
#include "ops/new_file.h"

namespace ckptfs::ops {

// New files in one folder, which appear together: destruction before publish() removes them all.
// A folder that does not exist yet appears in one step. Not thread-safe.
class NewFileSet {
 public:
  // An absolute path is on the machine, any other in the tree.
  NewFileSet(Tree& tree, std::string folder);
  NewFileSet(const NewFileSet&) = delete;
  NewFileSet& operator=(const NewFileSet&) = delete;
  ~NewFileSet();

  // In the folder, or among those that were added.
  bool exists(const std::string& name) const;
  // Throws EEXIST if it exists.
  NewFile& add(const std::string& name);
  // Durably, and in the order in which they were added. Returns their paths.
  std::vector<std::string> publish(const Progress& progress);

 private:
  bool is_on_machine() const { return folder_.starts_with('/'); }
  void remove_published();

  Tree& tree_;
  const std::string folder_;
  std::string building_in_;  // `folder_`, or a hidden folder that will become it
  std::optional<Draft> draft_;
  std::vector<std::pair<std::string, std::unique_ptr<NewFile>>> files_;
  size_t published_ = 0;
  bool is_done_ = false;
};

}  // namespace ckptfs::ops
