#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "ops/vocabulary.h"

namespace ckptfs::ops {

// Whether the shell pattern matches all of `name`. A '*' also matches '.' and '/'.
bool matches_glob(const std::string& pattern, const std::string& name);
// Whether it matches the tensor's name, or FILE:NAME, or the path of its file in the tag. A pattern
// that ends in '*' is not tried on the path, or `model.*` would take all of model.safetensors.
bool selects_tensor(const std::string& pattern, const std::string& file, const std::string& name);
bool selects_any(const std::string& pattern, std::span<const TagTensor> tensors);

// What is said of an include pattern, and of an exclude pattern, that matches nothing.
[[noreturn]] void fail_unmatched_glob(const std::string& pattern);
std::string idle_exclude_remark(const std::string& pattern, const std::string& tag_path);

// Chooses tensors, as --include and --exclude do.
struct NameFilter {
  std::vector<std::string> include;  // none: every name
  std::vector<std::string> exclude;

  bool admits(const TagTensor& tensor) const;
  bool admits(const std::string& file, const std::string& name) const;
  bool excludes(const std::string& file, const std::string& name) const;
  // Whether it leaves out whatever tensors the file may hold.
  bool excludes_file(const std::string& file) const;

  // Throws ENOENT for an include pattern that matches nothing, which is mostly a typo.
  void require_matches_among(std::span<const TagTensor> tensors) const;
};

// "master.NAME" and "optimizer.NAME" tell those tensors from the model's, which keep their names.
std::string qualified_name(Role role, const std::string& name);

// Applies --include and --exclude to whole tensors. Their names are the one in the view and the
// qualified one. Their files are the view, and the stored file if one holds the tensor as it is.
// It borrows the filter, and notes which patterns have matched. Not thread-safe.
class JoinedChooser {
 public:
  enum class Choice : uint8_t { chosen, not_included, excluded };

  explicit JoinedChooser(const NameFilter& filter) : filter_(filter) {}

  Choice choose(Role role, const WholeTensor& tensor);

  // Throws ENOENT for an include pattern that has matched nothing.
  void require_matches() const;
  // A remark for each such exclude pattern.
  std::vector<std::string> remarks(const std::string& tag_path) const;

 private:
  const NameFilter& filter_;
  std::set<std::string> matched_;
};

}  // namespace ckptfs::ops
