#include "ops/tensors/joined_choice.h"

#include <fmt/core.h>

#include "vfs/joined/safetensors_view.h"

namespace ckptfs::ops {

std::string qualified_name(joined::Part part, const std::string& name) {
  return part == joined::Part::model ? name : fmt::format("{}.{}", name_of(part), name);
}

JoinedChooser::Choice JoinedChooser::choose(joined::Part part, const joined::Tensor& tensor) {
  const joined::Piece* whole = tensor.sole_piece();
  const auto matches_any = [&](const std::vector<std::string>& globs) {
    bool found = false;
    for (const std::string& glob : globs) {
      if (selects_tensor(glob, view_name_of(part), tensor.name) ||
          matches_glob(glob, qualified_name(part, tensor.name)) ||
          (whole != nullptr && selects_tensor(glob, whole->file->path, tensor.name))) {
        matched_.insert(glob);
        found = true;
      }
    }
    return found;
  };
  const bool is_included = matches_any(filter_.include) || filter_.include.empty();
  if (matches_any(filter_.exclude)) return Choice::excluded;
  return is_included ? Choice::chosen : Choice::not_included;
}

void JoinedChooser::require_matches() const {
  for (const std::string& glob : filter_.include) {
    if (!matched_.contains(glob)) fail_unmatched_glob(glob);
  }
}

std::vector<std::string> JoinedChooser::remarks(const std::string& tag_path) const {
  std::vector<std::string> remarks;
  for (const std::string& glob : filter_.exclude) {
    if (!matched_.contains(glob)) remarks.push_back(idle_exclude_remark(glob, tag_path));
  }
  return remarks;
}

}  // namespace ckptfs::ops
