#include "ops/tensors/name_filter.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::ops {

bool matches_glob(const std::string& pattern, const std::string& name) {
  // A name with brackets in it can be given as it is.
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool NameFilter::admits(const std::string& name) const {
  const auto matches = [&](const std::string& pattern) { return matches_glob(pattern, name); };
  return (include.empty() || std::ranges::any_of(include, matches)) &&
         std::ranges::none_of(exclude, matches);
}

void NameFilter::require_matches(const std::vector<std::string>& names) const {
  for (const std::string& pattern : include) {
    if (std::ranges::none_of(names,
                             [&](const auto& name) { return matches_glob(pattern, name); })) {
      fail(ENOENT, "no tensor's whole name matches '{}'; `ckptfs show` lists the names",
           printable(pattern));
    }
  }
}

}  // namespace ckptfs::ops
