#pragma once

#include <map>

#include "ops/tensors/name_filter.h"
#include "ops/vocabulary.h"

namespace ckptfs::ops {

// A tag's tensors, under the keys by which updates name them: NAME, or FILE:NAME where several
// files have that name, with #2, #3 and so on for namesakes in one file. Borrows both arguments.
// Immutable.
class Targets {
 public:
  Targets(const Tag& tag, const NameFilter& filter);

  const Tag& tag() const { return tag_; }
  const NameFilter& filter() const { return filter_; }
  const std::vector<TagTensor>& all() const { return tensors_; }
  // The shortest key of all()[index].
  const std::string& key_of(size_t index) const { return keys_[index]; }

  std::optional<size_t> index_of(const std::string& key) const;
  // Whether the filter would choose a tensor of that name, in whichever file.
  bool would_admit(const std::string& name) const;
  // Nothing if the filter leaves it out. Throws for a key that names no tensor, or several.
  std::optional<TagTensor> find(const std::string& key) const;

  // The tensors that may be a model's parameter `name`. The tag may have saved the model inside
  // something else, without its outermost module, or under the names of another version of
  // Transformers.
  std::vector<TagTensor> matching_parameter(const std::string& name) const;

 private:
  const Tag& tag_;
  const NameFilter& filter_;
  std::vector<TagTensor> tensors_;
  std::vector<std::string> keys_;
  std::map<std::string, size_t> by_key_;
  std::multimap<std::string_view, size_t> by_name_;
  std::multimap<std::string, size_t> by_structure_;
};

}  // namespace ckptfs::ops
