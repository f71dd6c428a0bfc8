#include "checkpoint/frameworks/framework.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "checkpoint/names.h"

namespace ckptfs::checkpoint {

namespace {

std::string with_finite_numbers(std::string text) {
  for (const std::string_view word : {"NaN", "Infinity"}) {
    for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at)) {
      text.replace(at, word.size(), word.size(), '1');
    }
  }
  return text;
}

}  // namespace

extern const Framework kAccelerate, kDeepSpeed, kDistributed, kKeras, kLightning, kMegatron, kOrbax,
    kPaddle, kRankFiles, kSafetensorsShards, kTorchtitan, kTrainer, kVerl;

std::span<const Framework* const> all_frameworks() {
  // kPretrained would join any file of tensors, so it follows the others that join.
  static constexpr std::array kAll{&kDeepSpeed,  &kDistributed, &kSafetensorsShards, &kRankFiles,
                                   &kPretrained, &kOrbax,       &kMegatron,          &kTrainer,
                                   &kAccelerate, &kLightning,   &kTorchtitan,        &kVerl,
                                   &kKeras,      &kPaddle};
  return kAll;
}

std::string missing(std::string_view name, std::string_view witness) {
  return fmt::format("{} is missing, which {} calls for", name, witness);
}

std::string not_reached(std::string_view name, std::string_view writer) {
  return fmt::format("{} is missing, which {} writes last", name, writer);
}

nlohmann::json parse_python_json(std::string text) {
  return nlohmann::json::parse(with_finite_numbers(std::move(text)), nullptr, false);
}

std::string why_not_json(std::string_view name, std::string text) {
  const size_t size = text.size();
  try {
    const auto value = nlohmann::json::parse(with_finite_numbers(std::move(text)));
    return fmt::format("{} holds a JSON {}, not an object", name, value.type_name());
  } catch (const nlohmann::json::parse_error& error) {
    if (error.byte > size) return fmt::format("{} is cut short", name);
    return fmt::format("{} is not valid JSON, near byte {}", name, error.byte);
  } catch (const nlohmann::json::out_of_range&) {
    return fmt::format("{} holds a number that is too large", name);
  }
}

std::optional<uint64_t> tracked_iteration(const Folder& tag) {
  if (!tag.find(kIterationTracker)) return std::nullopt;
  // It is rewritten for each save, and one that is still open must not spoil the older tags.
  const std::string text = read_as_text(*tag.view(kIterationTracker), kIterationTracker);
  return number_between("", text.substr(0, text.find_first_of(" \r\n")));
}

bool has_model_config(const Folder& folder) {
  return folder.has("config.json") || folder.has("adapter_config.json");
}

}  // namespace ckptfs::checkpoint
