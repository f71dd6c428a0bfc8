#include "views/parameter_names.h"

#include <fmt/core.h>

#include <climits>

#include "base/hash.h"

namespace ckptfs {
namespace {

constexpr size_t kMaxStem = NAME_MAX - kSafetensorsSuffix.size();
constexpr size_t kShortenedPrefix = 200;

// A '%' in the result is always followed by two hex digits, which leaves "%~" and "%+" free.
std::string percent_escaped(std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    const auto byte = static_cast<uint8_t>(letter);
    const bool hides_file = letter == '.' && escaped.empty();
    if (letter == '/' || letter == '%' || byte < 0x20 || byte == 0x7f || hides_file) {
      escaped += fmt::format("%{:02X}", byte);
    } else {
      escaped += letter;
    }
  }
  return escaped;
}

std::string shortened(std::string_view escaped) {
  // Cut neither a UTF-8 character nor an escape in two.
  size_t cut = kShortenedPrefix;
  while (cut > kShortenedPrefix - 3 && (static_cast<uint8_t>(escaped[cut]) & 0xc0) == 0x80) --cut;
  const size_t escape = escaped.rfind('%', cut - 1);
  if (escape != std::string_view::npos && escape + 3 > cut) cut = escape;
  return fmt::format("{}%+{:016x}", escaped.substr(0, cut), hash64(escaped));
}

std::string stem_for(const std::string& escaped, size_t occurrence) {
  const std::string mark = occurrence > 1 || escaped.empty() ? fmt::format("%~{}", occurrence) : "";
  return (escaped.size() + mark.size() > kMaxStem ? shortened(escaped) : escaped) + mark;
}

}  // namespace

ParameterNames::ParameterNames(std::span<const formats::Tensor> tensors) {
  stems_.reserve(tensors.size());
  index_by_stem_.reserve(tensors.size());
  // For each first choice that was taken, how many tensors have wanted it since.
  std::unordered_map<std::string, size_t> clashes;
  for (const formats::Tensor& tensor : tensors) {
    const std::string escaped = percent_escaped(tensor.name);
    const std::string first_choice = stem_for(escaped, 1);
    std::string stem = first_choice;
    while (index_by_stem_.contains(stem)) stem = stem_for(escaped, ++clashes[first_choice] + 1);
    stems_.push_back(std::move(stem));
    index_by_stem_.emplace(stems_.back(), stems_.size() - 1);
  }
}

std::optional<size_t> ParameterNames::find(std::string_view stem) const {
  const auto found = index_by_stem_.find(stem);
  if (found == index_by_stem_.end()) return std::nullopt;
  return found->second;
}

}  // namespace ckptfs
