#include "ops/updates/targets.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"

namespace ckptfs::ops {
namespace {

// Transformers keeps a model's old names in its files when it regroups or renames its modules, but
// PEFT saves the new ones. This is what stays the same.
std::string structure_of(std::string_view name) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 7> kRenamed{{
      {".attention.output.dense.", ".o_proj."},
      {".intermediate.dense.", ".fc1."},
      {".output.dense.", ".fc2."},
      {".query.", ".q_proj."},
      {".key.", ".k_proj."},
      {".value.", ".v_proj."},
      {".vision_tower.vision_model.", ".vision_tower."},
  }};
  constexpr std::array<std::string_view, 8> kGroupings{"model", "language_model",  "encoder",
                                                       "layer", "layers",          "attention",
                                                       "mlp",   "block_sparse_moe"};
  std::string renamed = fmt::format(".{}", name);
  for (const auto& [old, usual] : kRenamed) {
    if (const size_t at = renamed.find(old); at != std::string::npos) {
      renamed.replace(at, old.size(), usual);
    }
  }
  std::string structure;
  for (const std::string_view key : split(renamed, '.')) {
    if (std::ranges::count(kGroupings, key) == 0) structure += fmt::format(".{}", key);
  }
  return structure;
}

}  // namespace

Targets::Targets(const Tag& tag, const NameFilter& filter)
    : tag_(tag), filter_(filter), tensors_(tensors_of(tag)) {
  for (size_t i = 0; i < tensors_.size(); ++i) {
    by_name_.emplace(tensors_[i].name(), i);
    by_structure_.emplace(structure_of(tensors_[i].name()), i);
  }
  std::map<std::string, size_t> uses;
  for (size_t i = 0; i < tensors_.size(); ++i) {
    // Keys go into JSON, which holds only valid text.
    const std::string name = printable(tensors_[i].name());
    const std::string in_file = printable(tensors_[i].file->path) + ':' + name;
    std::string key;
    do {
      const size_t use = ++uses[in_file];
      key = use == 1 ? in_file : fmt::format("{}#{}", in_file, use);
    } while (!by_key_.emplace(key, i).second);
    const auto [first, last] = by_name_.equal_range(tensors_[i].name());
    const bool name_will_do = std::next(first) == last && by_key_.emplace(name, i).second;
    keys_.push_back(name_will_do ? name : key);
  }
}

std::optional<size_t> Targets::index_of(const std::string& key) const {
  const auto found = by_key_.find(key);
  return found == by_key_.end() ? std::nullopt : std::optional(found->second);
}

bool Targets::would_admit(const std::string& name) const {
  return std::ranges::any_of(tag_.files, [&](const TagFile& file) {
    return !file.layout->tensors.empty() && filter_.admits(file.path, name);
  });
}

std::optional<TagTensor> Targets::find(const std::string& key) const {
  if (const auto index = index_of(key)) {
    const TagTensor& tensor = tensors_[*index];
    return filter_.admits(tensor) ? std::optional(tensor) : std::nullopt;
  }
  if (!would_admit(key)) return std::nullopt;
  if (const auto namesake = by_name_.find(key); namesake != by_name_.end()) {
    fail(EINVAL, "{} has {} tensors named {}; name one with its file, as in {}", tag_.path,
         by_name_.count(key), formats::quoted_name(key), keys_[namesake->second]);
  }
  fail(ENOENT, "{} has no tensor {}; `ckptfs show` lists the names", tag_.path,
       formats::quoted_name(key));
}

std::vector<TagTensor> Targets::matching_parameter(const std::string& name) const {
  std::vector<TagTensor> found;
  const auto add_named = [&](std::string_view wanted) {
    const auto [first, last] = by_name_.equal_range(wanted);
    for (auto entry = first; entry != last; ++entry) found.push_back(tensors_[entry->second]);
  };
  add_named(name);
  if (!found.empty()) return found;
  const std::string suffix = '.' + name;
  for (const TagTensor& tensor : tensors_) {
    if (tensor.name().ends_with(suffix)) found.push_back(tensor);
  }
  const std::string_view inner = std::string_view(name).substr(name.find('.') + 1);
  if (found.empty() && inner.find('.') != std::string_view::npos) add_named(inner);
  if (!found.empty()) return found;
  const auto [first, last] = by_structure_.equal_range(structure_of(name));
  for (auto entry = first; entry != last; ++entry) found.push_back(tensors_[entry->second]);
  return found;
}

}  // namespace ckptfs::ops
