#include "ops/framework_rules.h"

#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "formats/shard_metadata.h"
#include "formats/torch.h"
#include "ops/checkpoint_names.h"

namespace ckptfs::ops {
namespace {

constexpr std::string_view kOrbaxMetadata = "_CHECKPOINT_METADATA";
constexpr std::string_view kTrainerArguments = "training_args.bin";
constexpr std::string_view kMegatronTracker = "../latest_checkpointed_iteration.txt";
constexpr std::string_view kModelStates = "_model_states.pt";
constexpr std::string_view kOptimizerStates = "_optim_states.pt";

std::string missing(std::string_view name, std::string_view witness) {
  return fmt::format("{} is missing, which {} calls for", name, witness);
}

std::string not_reached(std::string_view name, std::string_view writer) {
  return fmt::format("{} is missing, which {} writes last", name, writer);
}

// Python writes NaN and Infinity, which JSON lacks. A discarded value stands for bad text.
nlohmann::json parse_python_json(std::string text) {
  for (const std::string_view word : {"NaN", "Infinity"}) {
    for (size_t at = text.find(word); at != std::string::npos; at = text.find(word, at)) {
      text.replace(at, word.size(), word.size(), '1');
    }
  }
  return nlohmann::json::parse(text, nullptr, false);
}

bool is_shard_index(std::string_view name) {
  return name.ends_with(".safetensors.index.json") || name.ends_with(".bin.index.json") ||
         name.ends_with(".msgpack.index.json") || name.ends_with(".pdparams.index.json");
}

bool is_shard_metadata(std::string_view name) {
  return name == ".metadata" || number_between("", name, ".metadata") ||
         number_between("__", name, ".metadata");
}

bool is_distcp(std::string_view name) {
  return name.ends_with(".distcp");
}

bool is_deepspeed_file(std::string_view name) {
  return name.find("mp_rank_") != std::string_view::npos &&
         (name.ends_with(kModelStates) || name.ends_with(kOptimizerStates));
}

bool is_megatron_rank(std::string_view name) {
  return name.starts_with("mp_rank_") && name.find('.') == std::string_view::npos;
}

bool has_model_config(const FolderListing& folder) {
  return folder.has("config.json") || folder.has("adapter_config.json");
}

std::string check_index(const FolderListing& folder, const std::string& name) {
  const nlohmann::json index = parse_python_json(folder.text(name));
  if (!index.is_object()) return name + " is cut short";
  const auto weights = index.find("weight_map");
  if (weights == index.end()) return "";
  for (const nlohmann::json& shard : *weights) {
    const auto* file = shard.get_ptr<const std::string*>();
    if (file != nullptr && !folder.has(*file) && !folder.find(*file)) return missing(*file, name);
  }
  return "";
}

std::string check_shard_series(const FolderListing& folder, const ShardName& shard,
                               std::string_view name) {
  const uint64_t first = folder.has(shard.with_index(0)) ? 0 : 1;
  for (uint64_t i = 0; i < shard.count; ++i) {
    const std::string other = shard.with_index(first + i);
    if (!folder.has(other)) return missing(other, name);
  }
  const bool is_indexed = name.ends_with(".safetensors") || name.ends_with(".bin");
  return is_indexed && has_model_config(folder) ? not_reached("the shard index", "save_pretrained")
                                                : "";
}

std::string check_numbered_shards(const FolderListing& folder) {
  const bool has_index = folder.has_any(is_shard_index);
  std::set<std::string> series_seen;
  for (const auto& [name, entry] : folder.entries()) {
    std::string reason;
    if (is_shard_index(name)) {
      reason = check_index(folder, name);
    } else if (const auto shard = parse_shard_name(name); shard && !has_index) {
      if (final_name_of(name) || !series_seen.insert(shard->with_index(0)).second) continue;
      reason = check_shard_series(folder, *shard, name);
    }
    if (!reason.empty()) return reason;
  }
  return "";
}

std::string check_distributed(const FolderListing& folder) {
  if (folder.has_any(is_distcp) && !folder.has_any(is_shard_metadata)) {
    return "the metadata of its .distcp files is missing";
  }
  for (const auto& [name, entry] : folder.entries()) {
    if (!is_shard_metadata(name) || S_ISDIR(entry.mode)) continue;
    for (const auto& [file, size] : formats::read_shard_metadata(*folder.view(name)).files) {
      const auto found = folder.find(file);
      if (!found) return missing(file, name);
      if (found->size < std::max<uint64_t>(size, 1)) {
        return fmt::format("{} is shorter than {} says", file, name);
      }
    }
  }
  return "";
}

std::optional<std::string> first_zero_file(const FolderListing& folder, std::string_view ending) {
  for (const auto& [name, entry] : folder.entries()) {
    if (name.find("zero_pp_rank_") != std::string::npos && name.ends_with(ending)) return name;
  }
  return std::nullopt;
}

// Stages 1 and 2 give a count for each parameter group.
uint64_t partition_count(const FolderListing& folder, const std::string& optimizer_file) {
  const auto saved = formats::load_torch_object(*folder.view(optimizer_file));
  const auto& count = saved.root().find("optimizer_state_dict").find("partition_count");
  uint64_t most = count.count().value_or(0);
  for (const auto* group : count.items()) most = std::max(most, group->count().value_or(0));
  return most;
}

// Its `latest` file proves nothing: rank 0 writes that without waiting for the others.
std::string check_deepspeed(const FolderListing& folder) {
  if (!folder.has_any(is_deepspeed_file)) return "";
  const auto stage3_model = first_zero_file(folder, kModelStates);
  const std::string model_file = stage3_model.value_or(fmt::format("mp_rank_00{}", kModelStates));
  if (!folder.has(model_file)) return "DeepSpeed's model states are missing";
  const auto saved = formats::load_torch_object(*folder.view(model_file));
  const auto& model = saved.root();
  const auto optimizer_file = first_zero_file(folder, kOptimizerStates);
  const bool is_partitioned =
      !model.find("param_shapes").is_none() && model.find("optimizer").is_none();
  if (is_partitioned && !optimizer_file) return "DeepSpeed's optimizer states are missing";

  uint64_t partitions = optimizer_file ? partition_count(folder, *optimizer_file) : 0;
  if (partitions == 0) partitions = model.find("dp_world_size").count().value_or(1);
  const std::string_view precision =
      optimizer_file.value_or("").starts_with("bf16_") ? "bf16_" : "";
  const uint64_t slices = model.find("mp_world_size").count().value_or(1);
  if (!optimizer_file && !stage3_model) partitions = 1;
  for (uint64_t slice = 0; slice < slices; ++slice) {
    for (uint64_t rank = 0; rank < std::max<uint64_t>(partitions, 1); ++rank) {
      const std::string whole = fmt::format("mp_rank_{:02}", slice);
      const std::string part = fmt::format("zero_pp_rank_{}_{}", rank, whole);
      std::string name = fmt::format("{}{}", stage3_model ? part : whole, kModelStates);
      if (folder.has(name) && optimizer_file) {
        name = fmt::format("{}{}{}", precision, part, kOptimizerStates);
      }
      if (!folder.has(name)) return missing(name, "DeepSpeed's partition count");
    }
  }
  return "";
}

std::string check_orbax(const FolderListing& folder) {
  if (!folder.has(kOrbaxMetadata) || folder.has("commit_success.txt")) return "";
  // Before 0.12.3, a local save had only this stamp.
  const nlohmann::json metadata = parse_python_json(folder.text(kOrbaxMetadata));
  const auto stamp = metadata.find("commit_timestamp_nsecs");
  return stamp != metadata.end() && stamp->is_number() ? "" : "Orbax has not committed it";
}

std::optional<uint64_t> megatron_tracker(const FolderListing& tag) {
  if (!number_between("iter_", tag.name()) || !tag.find(kMegatronTracker)) return std::nullopt;
  const std::string text = tag.text(kMegatronTracker);
  return number_between("", text.substr(0, text.find_first_of(" \r\n")));
}

std::string check_megatron(const FolderListing& tag) {
  constexpr size_t kNameSize = std::string_view("iter_0000000").size();
  const auto iteration = number_between("iter_", tag.name());
  if (!iteration || tag.name().size() != kNameSize) return "";
  if (const auto reached = megatron_tracker(tag)) {
    return *iteration > *reached ? fmt::format("Megatron's tracker is still at {}", *reached) : "";
  }
  if (tag.has_any(is_distcp) && !tag.has("metadata.json")) {
    return not_reached("metadata.json", "Megatron");
  }
  if (tag.has_any(is_megatron_rank) && !tag.find(kMegatronTracker)) {
    return not_reached(kMegatronTracker, "Megatron");
  }
  return "";
}

// Each rank writes its random state after its other files, and may lag behind rank 0.
std::string check_trainer_ranks(const FolderListing& tag) {
  uint64_t last_rank = 0;
  bool has_rank_files = false;
  for (const auto& [name, entry] : tag.entries()) {
    const auto rank = number_between("rng_state_", name, ".pth");
    has_rank_files |= rank.has_value();
    last_rank = std::max(last_rank, rank.value_or(0));
  }
  if (!has_rank_files) return "";
  if (tag.find(kTrainerArguments)) {
    const auto saved = formats::load_torch_object(*tag.view(kTrainerArguments));
    if (saved.root().field("save_on_each_node").integer() == 1) return "";
    const auto ranks = saved.root().field("distributed_state").field("num_processes").count();
    if (ranks > 0U) last_rank = *ranks - 1;
  }
  for (uint64_t rank = 0; rank <= last_rank; ++rank) {
    const std::string name = fmt::format("rng_state_{}.pth", rank);
    if (!tag.has(name)) return not_reached(name, fmt::format("rank {}", rank));
  }
  return "";
}

std::string check_trainer(const FolderListing& tag, bool follows_other_writer) {
  if (tag.has(kTrainerState)) {
    if (parse_python_json(tag.text(kTrainerState)).is_object()) return check_trainer_ranks(tag);
    return fmt::format("{} is cut short", kTrainerState);
  }
  // Accelerate and plain scripts use this name too, and write no such file.
  if (!number_between("checkpoint-", tag.name()) || tag.has("random_states_0.pkl")) return "";
  const bool is_trainers =
      tag.has(kTrainerArguments) || (has_model_config(tag) && !follows_other_writer);
  return is_trainers ? not_reached(kTrainerState, "Trainer") : "";
}

}  // namespace

bool is_metadata_name(std::string_view name) {
  return is_shard_index(name) || is_shard_metadata(name) || name == kTrainerState ||
         name == kOrbaxMetadata || name == "_METADATA" || name == "manifest.ocdbt" ||
         name == "metadata.json" || name == "tokenizer.json" || name.ends_with("config.json");
}

bool has_end_marker(const FolderListing& folder) {
  return folder.has(kTrainerState) || folder.has(kOrbaxMetadata) || megatron_tracker(folder);
}

bool has_framework_layout(const FolderListing& folder) {
  const bool has_config = has_model_config(folder);
  return folder.has_any([&](std::string_view name) {
    // A run may keep a config.json of its own beside loose checkpoints.
    const bool is_pretrained = name == "model.safetensors" || name == "pytorch_model.bin" ||
                               name.starts_with("adapter_model.");
    return (has_config && is_pretrained) || name == kOrbaxMetadata || name == "_METADATA" ||
           is_shard_index(name) || is_shard_metadata(name) || is_distcp(name) ||
           is_deepspeed_file(name) || is_megatron_rank(name) ||
           (is_state_name(name) && parse_shard_name(name));
  });
}

std::string why_shards_are_missing(const FolderListing& folder) {
  if (is_megatron_rank(folder.name()) && folder.entries().empty()) return "it is empty";
  for (const auto check :
       {check_numbered_shards, check_distributed, check_deepspeed, check_orbax}) {
    if (std::string reason = check(folder); !reason.empty()) return reason;
  }
  return "";
}

std::string why_save_did_not_end(const FolderListing& tag, bool follows_other_writer) {
  const std::string reason = check_megatron(tag);
  return reason.empty() ? check_trainer(tag, follows_other_writer) : reason;
}

}  // namespace ckptfs::ops
