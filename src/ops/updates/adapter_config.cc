#include "ops/updates/adapter_config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"

namespace ckptfs::ops {
namespace {

// The first pattern that matches a module counts, so their order is kept.
using PeftJson = nlohmann::ordered_json;

constexpr uint64_t kMostPeftConfigBytes = 4 * kMiB;
constexpr int kMostPeftConfigDepth = 32;
// std::regex recurses once for each character.
constexpr size_t kMostPeftNameBytes = 1024;

// Those that are computed here, and those that have no effect on a merge beyond what the adapter's
// tensors show. Any other that is switched on may be a variant with other arithmetic.
constexpr std::string_view kKnownPeftSettings =
    "alpha_pattern auto_mapping base_model_name_or_path bias ensure_weight_tying eva_config "
    "exclude_modules fan_in_fan_out feedforward_modules inference_mode init_ia3_weights "
    "init_lora_weights layers_pattern layers_to_transform lora_alpha lora_bias lora_dropout "
    "megatron_core modules_to_save peft_type peft_version qalora_group_size r rank_pattern "
    "revision runtime_config target_modules task_type use_dora use_rslora";

bool is_switched_on(const PeftJson& value) {
  return !value.empty() && !(value.is_boolean() && !value.get<bool>());
}

PeftJson parse_peft_config(const UpdateFile& file) {
  if (file.bytes->size() > kMostPeftConfigBytes) fail(EFBIG, "{} is too large", file.path);
  Bytes text(file.bytes->size());
  file.bytes->read(0, text);
  return PeftJson::parse(text_of(text), [&](int depth, PeftJson::parse_event_t, PeftJson&) {
    if (depth > kMostPeftConfigDepth) fail(EFBIG, "{} nests too deeply", file.path);
    return true;
  });
}

void refuse_peft_variants(const PeftJson& config, const std::string& path) {
  const auto refuse = [&](std::string_view what) {
    fail(ENOTSUP,
         "{} asks for {}, which ckptfs does not compute; merge it with PEFT's merge_and_unload()",
         path, what);
  };
  const auto method = config.at("peft_type").get<std::string>();
  if (method != "LORA" && method != "IA3") refuse(formats::quoted_name(method));
  const std::vector<std::string_view> known = split(kKnownPeftSettings, ' ');
  for (const auto& [setting, value] : config.items()) {
    if (is_switched_on(value) && std::ranges::count(known, setting) == 0) {
      refuse(formats::quoted_name(setting));
    }
  }
  // PiSSA, OLoRA, LoftQ and others change the base as well.
  const auto start = config.find("init_lora_weights");
  if (start == config.end() || !start->is_string()) return;
  const auto name = start->get<std::string>();
  if (name != "gaussian" && name != "eva" && name != "orthogonal") {
    refuse("init_lora_weights=" + formats::quoted_name(name));
  }
}

std::regex peft_regex(const std::string& pattern, const std::string& path) {
  // These two would compile, but with another meaning than in Python.
  const bool is_python_only =
      pattern.find("\\A") != std::string::npos || pattern.find("\\Z") != std::string::npos;
  try {
    if (!is_python_only && pattern.size() <= kMostPeftNameBytes) return std::regex(pattern);
  } catch (const std::regex_error&) {  // reported below
  }
  fail(ENOTSUP, "{} has the pattern {}, which ckptfs cannot read; list the modules by name instead",
       path, formats::quoted_name(pattern));
}

bool peft_regex_matches(const std::regex& pattern, const std::string& module) {
  if (module.size() > kMostPeftNameBytes) {
    fail(EINVAL, "the module name {} is too long", formats::quoted_name(module));
  }
  return std::regex_match(module, pattern);
}

}  // namespace

template <typename Number>
struct ModuleOverrides {
  std::vector<std::pair<std::regex, Number>> rules;

  void read(const PeftJson& config, const char* setting, const std::string& path) {
    if (!config.contains(setting) || config.at(setting).is_null()) return;
    for (const auto& [pattern, value] : config.at(setting).items()) {
      rules.emplace_back(peft_regex("(?:.*\\.)?(?:" + pattern + ")", path),
                         value.template get<Number>());
    }
  }

  Number value_for(const std::string& module, Number otherwise) const {
    for (const auto& [pattern, value] : rules) {
      if (peft_regex_matches(pattern, module)) return value;
    }
    return otherwise;
  }
};

struct AdapterConfig::Patterns {
  ModuleOverrides<int64_t> ranks;
  ModuleOverrides<double> alphas;
  std::optional<std::regex> feedforward;
  std::vector<std::string> feedforward_suffixes;
};

AdapterConfig::AdapterConfig(const UpdateFile& file) : patterns_(std::make_unique<Patterns>()) {
  try {
    const PeftJson config = parse_peft_config(file);
    refuse_peft_variants(config, file.path);
    const auto flag = [&](const char* name) {
      return config.contains(name) && is_switched_on(config.at(name));
    };
    is_lora_ = config.at("peft_type").get<std::string>() == "LORA";
    uses_dora_ = flag("use_dora");
    uses_rslora_ = flag("use_rslora");
    fan_in_fan_out_ = flag("fan_in_fan_out");
    if (is_lora_) {
      rank_ = config.at("r").get<uint64_t>();
      alpha_ = config.at("lora_alpha").get<double>();
      patterns_->ranks.read(config, "rank_pattern", file.path);
      patterns_->alphas.read(config, "alpha_pattern", file.path);
    } else if (flag("feedforward_modules")) {
      const PeftJson& modules = config.at("feedforward_modules");
      if (modules.is_string()) {
        patterns_->feedforward = peft_regex(modules.get<std::string>(), file.path);
      } else {
        modules.get_to(patterns_->feedforward_suffixes);
      }
    }
  } catch (const PeftJson::exception& error) {
    const std::string_view reason = error.what();
    fail(EINVAL, "{} is not a PEFT configuration: {}", file.path,
         printable(reason.substr(reason.find(' ') + 1, 200)));
  }
}

AdapterConfig::~AdapterConfig() = default;

uint64_t AdapterConfig::rank_of(const std::string& module) const {
  return patterns_->ranks.value_for(module, static_cast<int64_t>(rank_));
}

double AdapterConfig::scale_of(const std::string& module) const {
  const auto rank = static_cast<double>(rank_of(module));
  return patterns_->alphas.value_for(module, alpha_) / (uses_rslora_ ? std::sqrt(rank) : rank);
}

bool AdapterConfig::is_feedforward(const std::string& module) const {
  if (patterns_->feedforward) return peft_regex_matches(*patterns_->feedforward, module);
  return std::ranges::any_of(patterns_->feedforward_suffixes,
                             [&](const std::string& suffix) { return module.ends_with(suffix); });
}

}  // namespace ckptfs::ops
