#include "checkpoint/thinning/saved_values.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/series.h"
#include "formats/safetensors.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint {
namespace {

using formats::pickle::Value;
using ValueJson = nlohmann::ordered_json;

// Pickles may share values and form circles.
constexpr int kDeepestSavedValue = 12;
constexpr int64_t kMostSavedValues = 1'000'000;
constexpr size_t kLongestSavedValues = 8 * kMiB;

// Nothing for a tensor, and for a container of nothing else.
std::optional<ValueJson> plain_value(const Value& value, int depth, int64_t& budget);

std::optional<ValueJson> plain_container(const Value& value, int depth, int64_t& budget) {
  ValueJson result = value.entries().empty() && value.kind() != formats::pickle::Kind::dict
                         ? ValueJson::array()
                         : ValueJson::object();
  const auto entries = value.entries();
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    const auto number = entries[i]->integer();
    const std::string key = number ? std::to_string(*number) : std::string(entries[i]->text());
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
  constexpr int64_t kTextBytesForOneValue = 32;
  budget -= 1 + std::ssize(value.text()) / kTextBytesForOneValue;
  if (budget < 0) fail(EFBIG, "it holds too many values that are no tensors");
  if (depth > kDeepestSavedValue) return std::nullopt;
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
      // Such as argparse's Namespace. A model's modules are no settings.
      if (value.name().starts_with("torch") || value.state().kind() != dict ||
          !value.field("_modules").is_none())
        return std::nullopt;
      return plain_value(value.state(), depth + 1, budget);
    default:
      return std::nullopt;
  }
}

bool is_torch_save(const TagFile& file) {
  return file.layout->format == "torch" || file.layout->format == "torch-legacy";
}

}  // namespace

bool holds_pickled_arrays(const TagFile& file) {
  constexpr uint64_t kLargestRandomState = 16 * kKiB;
  if (!is_torch_save(file)) return false;
  const formats::pickle::Document saved = formats::load_torch_object(*file.view);
  return std::ranges::any_of(saved.values(), [](const Value& value) {
    if (value.kind() != formats::pickle::Kind::object) {
      return value.payload().value_or(formats::pickle::Payload()).size > kLargestRandomState;
    }
    if (!value.name().starts_with("numpy") || value.name().ends_with("dtype") ||
        value.name().ends_with("scalar") || value.name().starts_with("numpy.random")) {
      return false;
    }
    // That is the type of NumPy's random state.
    return value.state().item(2).arguments().item(0).text() != "u4";
  });
}

std::map<std::string, std::string> metadata_to_keep(const TagFile& file) {
  if (file.layout->format == "safetensors") return formats::safetensors_metadata(*file.view);
  if (!is_torch_save(file)) return {};
  const formats::pickle::Document saved = formats::load_torch_object(*file.view);
  ValueJson values = ValueJson::object();
  int64_t budget = kMostSavedValues;
  const auto entries = saved.root().entries();
  for (size_t i = 0; i + 1 < entries.size(); i += 2) {
    const std::string key(entries[i]->text());
    if (has_word(key, {"rng", "random", "loops"})) continue;
    if (auto value = plain_value(*entries[i + 1], 0, budget)) values[key] = std::move(*value);
  }
  if (values.empty()) return {};
  std::string text = values.dump(-1, ' ', false, ValueJson::error_handler_t::replace);
  if (text.size() > kLongestSavedValues)
    fail(EFBIG, "its values that are no tensors are too large");
  return {{"saved_values", std::move(text)}};
}

}  // namespace ckptfs::checkpoint
