#include "ops/tensors/name_filter.h"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/joined/safetensors_view.h"

namespace ckptfs::ops {
namespace {

bool selects_whole_file(const std::string& pattern, const std::string& file) {
  if (pattern.ends_with(":*")) return matches_glob(pattern.substr(0, pattern.size() - 2), file);
  return !pattern.ends_with('*') && matches_glob(pattern, file);
}

}  // namespace

void fail_unmatched_glob(const std::string& pattern) {
  fail(ENOENT, "no tensor's whole name matches '{}'; `ckptfs show` lists the names",
       printable(pattern));
}

std::string idle_exclude_remark(const std::string& pattern, const std::string& tag_path) {
  return fmt::format("--exclude '{}' matches no file and no tensor's whole name in {}", pattern,
                     tag_path);
}

bool matches_glob(const std::string& pattern, const std::string& name) {
  // A name with brackets in it can be given as it is.
  return pattern == name || fnmatch(pattern.c_str(), name.c_str(), 0) == 0;
}

bool selects_tensor(const std::string& pattern, const std::string& file, const std::string& name) {
  if (matches_glob(pattern, name) || selects_whole_file(pattern, file)) return true;
  return pattern.find(':') != std::string::npos && matches_glob(pattern, file + ':' + name);
}

bool selects_any(const std::string& pattern, std::span<const TagTensor> tensors) {
  return std::ranges::any_of(tensors, [&](const TagTensor& tensor) {
    return selects_tensor(pattern, tensor.file->path, tensor.name());
  });
}

bool NameFilter::admits(const TagTensor& tensor) const {
  return admits(tensor.file->path, tensor.name());
}

bool NameFilter::admits(const std::string& file, const std::string& name) const {
  const auto selects = [&](const std::string& glob) { return selects_tensor(glob, file, name); };
  return (include.empty() || std::ranges::any_of(include, selects)) && !excludes(file, name);
}

bool NameFilter::excludes(const std::string& file, const std::string& name) const {
  return std::ranges::any_of(
      exclude, [&](const std::string& glob) { return selects_tensor(glob, file, name); });
}

bool NameFilter::excludes_file(const std::string& file) const {
  return std::ranges::any_of(
      exclude, [&](const std::string& glob) { return selects_whole_file(glob, file); });
}

void NameFilter::require_matches_among(std::span<const TagTensor> tensors) const {
  for (const std::string& pattern : include) {
    if (!selects_any(pattern, tensors)) fail_unmatched_glob(pattern);
  }
}

std::string qualified_name(Role role, const std::string& name) {
  return role == Role::model ? name : fmt::format("{}.{}", name_of(role), name);
}

JoinedChooser::Choice JoinedChooser::choose(Role role, const WholeTensor& tensor) {
  const checkpoint::Piece* whole = tensor.sole_piece();
  const auto matches_any = [&](const std::vector<std::string>& globs) {
    bool found = false;
    for (const std::string& glob : globs) {
      if (selects_tensor(glob, view_name_of(role), tensor.name) ||
          matches_glob(glob, qualified_name(role, tensor.name)) ||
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
