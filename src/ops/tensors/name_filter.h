#pragma once

#include <string>
#include <vector>

namespace ckptfs::ops {

// Whether the shell pattern matches all of `name`. A '*' also matches '.' and '/'.
bool matches_glob(const std::string& pattern, const std::string& name);

// Chooses tensors by name, as --include and --exclude do.
struct NameFilter {
  std::vector<std::string> include;  // none: every name
  std::vector<std::string> exclude;

  bool admits(const std::string& name) const;
  // Throws ENOENT for an include pattern that matches none of `names`, which is mostly a typo.
  void require_matches(const std::vector<std::string>& names) const;
};

}  // namespace ckptfs::ops
