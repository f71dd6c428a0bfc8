#include "ops/host/stamps.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::ops {

bool is_temporary_path(std::string_view path) {
  const std::string_view name = base_name(path);
  return name.starts_with('.') || checkpoint::final_name_of(name).has_value();
}

bool is_state_path(std::string_view path) {
  return checkpoint::is_state_name(base_name(path));
}

Stamps part_of(const Stamps& all, const std::string& path) {
  Stamps part;
  for (auto at = all.lower_bound(path); at != all.end() && at->first.starts_with(path); ++at) {
    if (path_below(path, at->first)) part.insert(*at);
  }
  return part;
}

Stamps saved_together(const Stamps& all, const std::string& run) {
  Stamps files = part_of(all, run);
  std::erase_if(files, [&](const auto& file) {
    const auto& [path, stamp] = file;
    const std::string_view name = base_name(path);
    return parent_path(path) != run || stamp.type != S_IFREG || is_temporary_path(path) ||
           !is_state_path(path) || checkpoint::is_occasional_name(name) ||
           !checkpoint::place_in_series(name).steps.empty();
  });
  return has_optimizer(files) ? files : Stamps();
}

bool has_optimizer(const Stamps& stamps) {
  return std::ranges::any_of(stamps, [](const auto& file) {
    return checkpoint::is_optimizer_name(base_name(file.first));
  });
}

Time last_written(const Stamps& stamps) {
  Time last = 0;
  for (const auto& [path, stamp] : stamps) last = std::max(last, stamp.mtime);
  return last;
}

}  // namespace ckptfs::ops
