#include "checkpoint/thinning/saved_values.h"

#include <nlohmann/json.hpp>

#include "checkpoint/series.h"
#include "formats/safetensors.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint {
namespace {

using formats::pickle::Value;
using ValueJson = nlohmann::ordered_json;

// Pickles may share values and form circles.
constexpr int kDeepestSavedValue = 12;
constexpr int64_t kBytesForEachKey = 256 * kKiB;
constexpr size_t kMostSavedKeys = 32;

// Nothing for a tensor, for a container of nothing else, and past the budget.
std::optional<ValueJson> plain_value(const Value& value, int depth, int64_t& budget);

std::optional<ValueJson> plain_container(const Value& value, int depth, int64_t& budget) {
  ValueJson result = value.entries().empty() && value.kind() != formats::pickle::Kind::dict
                         ? ValueJson::array()
                         : ValueJson::object();
  const auto entries = value.entries();
  for (size_t i = 0; i + 1 < entries.size() && budget >= 0; i += 2) {
    const auto number = entries[i]->integer();
    const std::string key = number ? std::to_string(*number) : std::string(entries[i]->text());
    budget -= std::ssize(key);
    if (auto inner = plain_value(*entries[i + 1], depth + 1, budget))
      result[key] = std::move(*inner);
  }
  if (result.is_object())
    return result.empty() && !entries.empty() ? std::nullopt : std::optional(result);
  for (const Value* item : value.items()) {
    auto inner = plain_value(*item, depth + 1, budget);
    if (!inner) return std::nullopt;
    result.push_back(std::move(*inner));
  }
  return result;
}

std::optional<ValueJson> plain_value(const Value& value, int depth, int64_t& budget) {
  using enum formats::pickle::Kind;
  constexpr int64_t kBytesForAnyValue = 24;
  budget -= kBytesForAnyValue + std::ssize(value.text());
  if (budget < 0 || depth > kDeepestSavedValue) return std::nullopt;
  switch (value.kind()) {
    case none:
      return ValueJson();
    case boolean:
      return ValueJson(value.integer() != 0);
    case integer:
      return ValueJson(value.integer().value_or(0));
    case real:
      return ValueJson(value.real().value_or(0));
    case text:
      return ValueJson(value.text());
    case tuple:
    case list:
    case set:
    case dict:
      return plain_container(value, depth, budget);
    case object:
      if (!value.entries().empty()) return plain_container(value, depth, budget);
      // Such as argparse's Namespace.
      if (value.name().starts_with("torch") || value.state().kind() != dict) return std::nullopt;
      return plain_value(value.state(), depth + 1, budget);
    default:
      return std::nullopt;
  }
}

}  // namespace

std::map<std::string, std::string> metadata_to_keep(const TagFile& file) {
  if (file.layout->format == "safetensors") return formats::safetensors_metadata(*file.view);
  if (!file.layout->format.starts_with("torch")) return {};
  const formats::pickle::Document saved = formats::load_torch_object(*file.view);
  ValueJson values = ValueJson::object();
  const auto entries = saved.root().entries();
  for (size_t i = 0; i + 1 < entries.size() && values.size() < kMostSavedKeys; i += 2) {
    const std::string key(entries[i]->text());
    const bool is_state = has_word(key, {"state", "states", "loops"});
    int64_t budget = kBytesForEachKey;
    auto value = is_state ? std::nullopt : plain_value(*entries[i + 1], 0, budget);
    if (value && budget >= 0) values[key] = std::move(*value);
  }
  if (values.empty()) return {};
  return {{"saved_values", values.dump(-1, ' ', false, ValueJson::error_handler_t::replace)}};
}

}  // namespace ckptfs::checkpoint
