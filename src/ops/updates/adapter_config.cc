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

// The settings of LoRA that give a merge other arithmetic, up to this version of PEFT. It ignores
// keys that it does not know, such as those that training tools add.
constexpr std::string_view kNewestKnownPeft = "0.22.999";
constexpr std::string_view kLoraVariants =
    "alora_invocation_tokens arrow_config astra_config kasa_config layer_replication "
    "megatron_config monteclora_config target_parameters trainable_token_indices use_bdlora "
    "use_qalora velora_config";
// Named like variants, but computed here or of no effect on a merge.
constexpr std::string_view kHarmlessSettings =
    "corda_config eva_config loftq_config lora_ga_config runtime_config use_dora use_rslora";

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
  const PeftJson version = config.value("peft_version", PeftJson());
  const bool is_newer =
      version.is_string() && natural_less(kNewestKnownPeft, version.get<std::string>());
  for (const auto& item : config.items()) {
    const std::string& setting = item.key();
    const auto is_among = [&](std::string_view names) {
      return std::ranges::count(split(names, ' '), setting) != 0;
    };
    const bool may_be_new_variant = is_newer && !is_among(kHarmlessSettings) &&
                                    (setting.starts_with("use_") || setting.ends_with("_config"));
    if (is_switched_on(item.value()) &&
        ((method == "LORA" && is_among(kLoraVariants)) || may_be_new_variant)) {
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
    keeps_weights_tied_ = flag("ensure_weight_tying");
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
