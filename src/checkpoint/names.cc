#include "checkpoint/names.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <climits>

#include "base/text.h"
#include "checkpoint/frameworks/framework.h"

namespace ckptfs::checkpoint {
namespace {

using Words = std::initializer_list<std::string_view>;

constexpr std::string_view kDigits = "0123456789";

bool ends_with_any(std::string_view name, Words endings) {
  return std::ranges::any_of(endings, [&](auto ending) { return name.ends_with(ending); });
}

bool starts_with_any(std::string_view name, Words starts) {
  return std::ranges::any_of(starts, [&](auto start) { return name.starts_with(start); });
}

bool mentions_optimizer(std::string_view name) {
  return name.ends_with(".pdopt") || starts_with_any(name, {"optimizer", "optim.", "optim_"});
}

}  // namespace

bool is_tracker_name(std::string_view name) {
  return name.starts_with("latest") || name == "last_checkpoint";
}

bool is_text_tracker(std::string_view name, uint64_t size) {
  return is_tracker_name(name) && size <= PATH_MAX &&
         (name.ends_with(".txt") || name.find('.') == name.npos);
}

std::string_view name_pointed_to(std::string_view text) {
  return base_name(text.substr(0, text.find_last_not_of("/ \t\r\n") + 1));
}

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

std::string ShardName::with_index(uint64_t other) const {
  return fmt::format("{}{:0{}}{}", prefix, other, digits, suffix);
}

std::optional<ShardName> parse_shard_name(std::string_view name) {
  constexpr std::string_view kOf = "-of-";
  const size_t of = name.rfind(kOf);
  if (of == std::string_view::npos || of == 0) return std::nullopt;
  const size_t begin = name.find_last_not_of(kDigits, of - 1) + 1;
  const std::string_view rest = name.substr(of + kOf.size());
  const auto count = number_between("", rest.substr(0, rest.find_first_not_of(kDigits)));
  if (begin == of || !count || *count == 0) return std::nullopt;
  return ShardName{std::string(name.substr(0, begin)), std::string(name.substr(of)), of - begin,
                   *count};
}

bool is_state_name(std::string_view name) {
  if (ends_with_any(name, {".bin", ".pkl", ".npz", ".h5", ".hdf5", ".pb"})) {
    const auto mentions = [&](std::string_view word) { return name.find(word) != name.npos; };
    return std::ranges::any_of(Words{"model", "weights", "params", "state", "checkpoint", "ckpt"},
                               mentions) ||
           is_companion_name(name) || is_step_name(name);
  }
  return ends_with_any(name, {".safetensors", ".pt", ".pth", ".pth.tar", ".ckpt", ".distcp",
                              ".pdparams", ".pdopt", ".gguf", ".msgpack", ".keras", ".nemo"});
}

bool is_companion_name(std::string_view name) {
  return mentions_optimizer(name) || name == "data.pt" || name == "train_state.pt" ||
         name == "latest_train_state.pt" ||
         starts_with_any(name, {"scheduler", "scaler", "rng_state", "random_states",
                                "training_args", "extra_state"});
}

bool is_optimizer_name(std::string_view name) {
  return is_state_name(name) && mentions_optimizer(name);
}

bool is_occasional_name(std::string_view name) {
  return has_word(name, {"best", "final"});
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

bool is_log_path(std::string_view path) {
  if (is_state_name(base_name(path)) || is_safetensors_temporary(base_name(path))) return false;
  if (is_log_file_name(base_name(path))) return true;
  for (path = parent_path(path); !path.empty() && !is_step_name(base_name(path));
       path = parent_path(path)) {
    if (is_log_folder_name(base_name(path))) return true;
  }
  return false;
}

bool must_have_bytes(std::string_view name) {
  return (is_state_name(name) || ask_frameworks(&Framework::is_metadata, name)) &&
         !ask_frameworks(&Framework::may_be_empty, name);
}

bool names_a_tag(std::string_view name) {
  return (is_step_name(name) && !parse_shard_name(name)) ||
         (is_state_name(name) && starts_with_any(name, {"last", "best", "latest"}));
}

bool plainly_names_a_tag(std::string_view name) {
  return (names_a_tag(name) && !is_all_digits(name)) ||
         is_one_of(name, {"best", "last", "latest", "final"});
}

std::string_view likely_tag_of(std::string_view path, bool is_folder) {
  const std::string_view folder = is_folder ? path : parent_path(path);
  const std::string_view name = base_name(path);
  const bool is_loose =
      !is_folder && names_a_tag(name) && is_state_name(final_name_of(name).value_or(name));
  std::string_view tag = is_loose ? path : folder;
  while (!tag.empty() && !names_a_tag(base_name(tag))) tag = parent_path(tag);
  if (tag.empty()) return folder;
  // DeepSpeed has global_step5 in checkpoint-5, and ranks may have folders called 0, 1 and so on.
  while (is_step_name(base_name(parent_path(tag)))) {
    const StepName inner = parse_step_name(base_name(tag));
    if (inner.series != "/" && inner.steps != parse_step_name(base_name(parent_path(tag))).steps)
      break;
    tag = parent_path(tag);
  }
  return tag;
}

std::string weights_name_for(std::string_view name) {
  if (name.ends_with(".pth.tar")) name.remove_suffix(std::string_view(".tar").size());
  // The last dot of "step=5-loss=0.25" starts no ending.
  const size_t dot = name.rfind('.');
  const bool has_ending =
      dot != name.npos && dot > 0 && name.find_first_of("0123456789", dot) == name.npos;
  return std::string(has_ending ? name.substr(0, dot) : name) + ".safetensors";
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

}  // namespace ckptfs::checkpoint
