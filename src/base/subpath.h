#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace ckptfs {

// The rest of `path` after `folder`: "" for the folder itself, nothing for a path outside it.
inline std::optional<std::string> path_below(std::string_view folder, std::string_view path) {
  if (!path.starts_with(folder)) return std::nullopt;
  path.remove_prefix(folder.size());
  if (path.empty() || folder.empty() || folder.ends_with('/')) return std::string(path);
  if (path.starts_with('/')) return std::string(path.substr(1));
  return std::nullopt;
}

}  // namespace ckptfs
