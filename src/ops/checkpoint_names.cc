#include "ops/checkpoint_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

#include "base/text.h"
#include "ops/copy.h"

namespace ckptfs::ops {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr std::string_view kDigits = "0123456789";
constexpr size_t kShardDigits = 5;

bool ends_with_any(std::string_view name, Words endings) {
  return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

bool starts_with_any(std::string_view name, Words starts) {
  return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

bool announces_step(std::string_view before) {
  if (ends_with_any(before, {"-", "_", "=", "."})) before.remove_suffix(1);
  return ends_with_any(lower_case(before),
                       {"step", "steps", "epoch", "iter", "iteration", "checkpoint", "ckpt"});
}

}  // namespace

std::optional<uint64_t> number_between(std::string_view prefix, std::string_view name,
                                       std::string_view suffix) {
  if (!name.starts_with(prefix)) return std::nullopt;
  name.remove_prefix(prefix.size());
  if (!name.ends_with(suffix)) return std::nullopt;
  name.remove_suffix(suffix.size());
  uint64_t number = 0;
  const auto [end, error] = std::from_chars(name.data(), name.data() + name.size(), number);
  if (error != std::errc() || end != name.data() + name.size()) return std::nullopt;
  return number;
}

StepName parse_step_name(std::string_view name) {
  if (const auto step = number_between("", name)) return {"/", {*step}};
  StepName parsed;
  for (size_t at = 0; at < name.size();) {
    const size_t begin = std::min(name.find_first_of(kDigits, at), name.size());
    const size_t end = std::min(name.find_first_not_of(kDigits, begin), name.size());
    const std::string_view digits = name.substr(begin, end - begin);
    const auto step = number_between("", digits);
    // In ckpt-0.93 the number is a score, and in ckpt-2025-01-31 a year.
    const bool goes_on = end + 1 < name.size() && kDigits.find(name[end + 1]) != kDigits.npos;
    const bool is_step = step && !goes_on && announces_step(name.substr(0, begin));
    if (is_step) parsed.steps.push_back(*step);
    parsed.series += name.substr(at, begin - at);
    parsed.series += is_step ? "/" : digits;
    at = end;
  }
  return parsed;
}

bool is_step_name(std::string_view name) {
  return !parse_step_name(name).steps.empty();
}

std::string ShardName::with_index(uint64_t other) const {
  return fmt::format("{}{:0{}}{}", prefix, other, kShardDigits, suffix);
}

std::optional<ShardName> parse_shard_name(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (of == std::string_view::npos || of < kShardDigits) return std::nullopt;
  const size_t begin = of - kShardDigits;
  const auto index = number_between("", name.substr(begin, kShardDigits));
  const std::string_view rest = name.substr(of + kOf.size());
  const auto count = number_between("", rest.substr(0, rest.find_first_not_of(kDigits)));
  if (!index || !count) return std::nullopt;
  return ShardName{std::string(name.substr(0, begin)), std::string(name.substr(of)), *index,
                   *count};
}

bool is_state_name(std::string_view name) {
  if (ends_with_any(name, {".bin", ".pkl", ".npz", ".h5", ".pb"})) {
    const auto mentions = [&](std::string_view word) { return name.find(word) != name.npos; };
    return std::ranges::any_of(Words{"model", "weights", "params", "state", "checkpoint", "ckpt"},
                               mentions) ||
           is_companion_name(name) || is_step_name(name);
  }
  return ends_with_any(name, {".safetensors", ".pt", ".pth", ".pth.tar", ".ckpt", ".distcp",
                              ".pdparams", ".pdopt", ".gguf", ".msgpack", ".keras", ".nemo"});
}

bool is_companion_name(std::string_view name) {
  return name.ends_with(".pdopt") ||
         starts_with_any(name, {"optimizer", "optim.", "optim_", "scheduler", "scaler", "rng_state",
                                "random_states", "training_args"});
}

bool is_log_file_name(std::string_view name) {
  return ends_with_any(name, {".log", ".out", ".err", ".csv", ".jsonl"}) ||
         starts_with_any(name, {"events.out.", "eval_", "predictions"});
}

bool is_log_folder_name(std::string_view name) {
  const Words names{"runs",  "logs",    "log",    "tb",    "tensorboard", "wandb",      "eval",
                    "evals", "samples", "mlruns", "cache", "predictions", "__pycache__"};
  return std::ranges::find(names, name) != names.end();
}

bool is_safetensors_temporary(std::string_view name) {
  return name.starts_with(".tmp") && name.size() == std::string_view(".tmpXXXXXX").size();
}

std::optional<std::string_view> final_name_of(std::string_view name) {
  if (const size_t at = name.find(".orbax-checkpoint-tmp"); at != std::string_view::npos) {
    return name.substr(0, at);
  }
  for (const std::string_view ending :
       Words{".tmp", "_tmp", "-tmp", ".temp", ".part", ".partial", ".incomplete", kDamagedSuffix}) {
    if (name.ends_with(ending)) return name.substr(0, name.size() - ending.size());
  }
  for (const std::string_view start : Words{"tmp-", "tmp_"}) {
    if (name.starts_with(start)) return name.substr(start.size());
  }
  return std::nullopt;
}

}  // namespace ckptfs::ops
