#pragma once

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/layout.h"

namespace ckptfs {

inline constexpr std::string_view kNpySuffix = ".npy";
inline constexpr std::string_view kSafetensorsSuffix = ".safetensors";

// Gives each tensor of a file a stem of its own that makes a legal file name with either suffix.
// docs/parameters.md has the rules. Immutable.
class ParameterNames {
 public:
  explicit ParameterNames(std::span<const formats::Tensor> tensors);
  ParameterNames(ParameterNames&&) = default;

  // In the order of the tensors.
  const std::vector<std::string>& stems() const { return stems_; }
  std::optional<size_t> find(std::string_view stem) const;

 private:
  std::vector<std::string> stems_;
  std::unordered_map<std::string_view, size_t> index_by_stem_;  // points into stems_
};

}  // namespace ckptfs
