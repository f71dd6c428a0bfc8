#pragma once

#include <set>

#include "ops/tensors/name_filter.h"
#include "vfs/joined/checkpoint.h"

namespace ckptfs::ops {

// "master.NAME" and "optimizer.NAME" tell those tensors from the model's, which keep their names.
std::string qualified_name(joined::Part part, const std::string& name);

// Applies --include and --exclude to whole tensors. Their names are the one in the view and the
// qualified one. Their files are the view, and the stored file if one holds the tensor as it is.
// It borrows the filter, and notes which patterns have matched. Not thread-safe.
class JoinedChooser {
 public:
  enum class Choice : uint8_t { chosen, not_included, excluded };

  explicit JoinedChooser(const NameFilter& filter) : filter_(filter) {}

  Choice choose(joined::Part part, const joined::Tensor& tensor);

  // Throws ENOENT for an include pattern that has matched nothing.
  void require_matches() const;
  // A remark for each such exclude pattern.
  std::vector<std::string> remarks(const std::string& tag_path) const;

 private:
  const NameFilter& filter_;
  std::set<std::string> matched_;
};

}  // namespace ckptfs::ops
