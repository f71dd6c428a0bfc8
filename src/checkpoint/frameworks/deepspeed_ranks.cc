#include "checkpoint/frameworks/deepspeed_ranks.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "formats/findings.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint::deepspeed {
namespace {

using formats::pickle::Document;
using formats::pickle::Value;

constexpr std::string_view kWholeModelFile = "mp_rank_00_model_states.pt";
constexpr std::string_view kMixedSaves = "the folder mixes files of different saves";

bool mentions(std::string_view name, std::string_view part) {
  return name.find(part) != std::string_view::npos;
}

// The number that follows `label`.
std::optional<uint64_t> number_after(std::string_view label, std::string_view name) {
  const size_t start = name.find(label);
  if (start == std::string_view::npos) return std::nullopt;
  name.remove_prefix(start + label.size());
  uint64_t number = 0;
  if (std::from_chars(name.data(), name.data() + name.size(), number).ec != std::errc())
    return std::nullopt;
  return number;
}

[[noreturn]] void refuse_layout(std::string_view layout, std::string_view evidence) {
  fail(ENOTSUP,
       "DeepSpeed checkpoints with {} cannot be joined ({}); load it with DeepSpeed and save the "
       "whole model from there",
       layout, printable(evidence));
}

void refuse_by_names(const Folder& folder, const std::vector<std::string>& names) {
  for (const std::string& name : names) {
    if (is_rank_file(name) && (name.starts_with("expp_rank_") || mentions(name, "_expert_")))
      refuse_layout("mixture-of-experts (MoE) layers", "it has " + name);
    if (name.starts_with("layer_") && name.ends_with("-model_states.pt"))
      refuse_layout("pipeline parallelism", "it has " + name);
  }
  // Sequence parallelism gives partitions other mp_ranks too, but saves the whole model only once.
  for (const std::string& name : names) {
    if (is_rank_file(name) && name.starts_with("mp_rank_") && number_after("mp_rank_", name) > 0U)
      refuse_layout("tensor parallelism", "it has " + name);
  }
  if (folder.subfolder("offloaded_tensors"))
    refuse_layout("NVMe offload", "it has the folder offloaded_tensors");
}

void refuse_by_model(const Value& model, const std::string& path) {
  const Value& degrees = model.find("checkpoint_parallel_dimensions");
  const std::string evidence = "according to " + path;
  if (!model.find("num_experts").is_none() || !model.find("ds_autoep_layers").items().empty())
    refuse_layout("mixture-of-experts (MoE) layers", evidence);
  if (degrees.find("pp_degree").count().value_or(1) > 1)
    refuse_layout("pipeline parallelism", evidence);
  if (model_slices_of(model) > 1) refuse_layout("tensor parallelism", evidence);
  if (model.find("module").is_none())
    fail(EINVAL, "{} has no 'module', so it is not DeepSpeed's model states", printable(path));
}

Document load_states(const TagFile& file) {
  try {
    return formats::load_torch_object(*file.view);
  } catch (const Error& error) {
    fail(error.code(), "cannot read {}: {}", printable(file.path), error.what());
  }
}

// The files that each rank writes for itself, by rank.
using RankNames = std::map<uint64_t, std::string>;

RankNames names_by_rank(const std::vector<std::string>& names, std::string_view suffix) {
  RankNames found;
  for (const std::string& name : names) {
    if (!name.starts_with("zero_pp_rank_") && !name.starts_with("bf16_zero_pp_rank_")) continue;
    const auto rank = number_after("zero_pp_rank_", name);
    if (!rank || !is_rank_file(name) || !name.ends_with(suffix)) continue;
    if (const auto [other, is_new] = found.emplace(*rank, name); !is_new) {
      if (number_after("mp_rank_", name) != number_after("mp_rank_", other->second))
        refuse_layout("tensor parallelism", "it has " + name);
      fail(EINVAL, "{} and {} are both rank {}: {}", printable(other->second), printable(name),
           *rank, kMixedSaves);
    }
  }
  return found;
}

void require_all_ranks(const RankNames& names, uint64_t world_size, std::string_view suffix) {
  for (uint64_t rank = 0; rank < world_size; ++rank) {
    if (names.contains(rank)) continue;
    const bool is_bf16 = !names.empty() && names.begin()->second.starts_with("bf16_");
    fail(ENOENT, "rank {} of {} is missing: there is no {}zero_pp_rank_{}_mp_rank_00{}", rank,
         world_size, is_bf16 ? "bf16_" : "", rank, suffix);
  }
  if (names.size() > world_size) {
    fail(EINVAL, "the world size is {}, but there is also {}: {}", world_size,
         printable(names.rbegin()->second), kMixedSaves);
  }
}

// A number that every file which states it must agree on.
class CommonValue {
 public:
  explicit CommonValue(std::string_view subject) : subject_(subject) {}

  void add(const TagFile& file, std::optional<double> value) {
    if (!value) return;
    if (!first_) {
      first_ = value;
      first_path_ = file.path;
    } else if (*value != *first_) {
      fail(EINVAL, "the ranks disagree on the {}, which is {} in {} and {} in {}: {}", subject_,
           *first_, printable(first_path_), *value, printable(file.path), kMixedSaves);
    }
  }

 private:
  std::string_view subject_;
  std::optional<double> first_;
  std::string first_path_;
};

// An optimizer file does not hold the engine's step, but most optimizers count their own.
std::optional<double> step_of(const OptimizerRank& rank, const Value& optimizer) {
  for (const Partition& group : rank.groups) {
    const auto step = group.state.find("step");
    if (step == group.state.end() || step->second->elements() != 1) continue;
    std::array<uint8_t, sizeof(double)> bytes{};
    const DType type = step->second->dtype;
    rank.file->view->read(step->second->offset, MutableBytes(bytes).first(size_of(type)));
    if (type == DType::f32) return load<float>(bytes.data());
    if (type == DType::f64) return load<double>(bytes.data());
    return static_cast<double>(load<uint64_t>(bytes.data()));
  }
  for (const char* key : {"base_optimizer_state", "optimizer_state_dict"}) {
    const Value& base = optimizer.find(key);
    const auto states = base.find("state").entries();
    const Value& first_state = states.empty() ? base.item(0) : *states[1];
    if (const auto step = first_state.find("step").real()) return step;
    if (const auto step = base.find("param_groups").item(0).find("step").real()) return step;
  }
  return optimizer.find("base_optimizer_state_step").real();
}

OptimizerRank partitions_of(const SharedFile& file, const Value& optimizer, uint64_t stage) {
  const std::string flat = stage == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups";
  const StoredTensors masters(file, fmt::format("optimizer_state_dict.{}.", flat));
  OptimizerRank rank{file, std::vector<Partition>(optimizer.find(flat).items().size())};
  for (size_t i = 0; i < rank.groups.size(); ++i) {
    rank.groups[i].master = &masters.at(std::to_string(i));
    rank.groups[i].padding = optimizer.find("group_paddings").item(i).count().value_or(0);
  }
  // The optimizer sees each partition as one parameter. An elastic checkpoint lists their states.
  const std::string base = stage == 3 ? "optimizer_state_dict" : "base_optimizer_state";
  const bool is_elastic = !optimizer.find(base).items().empty();
  const StoredTensors states(
      file, fmt::format("optimizer_state_dict.{}.{}", base, is_elastic ? "" : "state."));
  for (const std::string_view name : states.names()) {
    const auto group = number_after("", name);
    const size_t dot = name.find('.');
    if (!group || *group >= rank.groups.size() || dot == std::string_view::npos) continue;
    rank.groups[*group].state.emplace(name.substr(dot + 1), states.find(name));
  }
  return rank;
}

std::vector<std::vector<uint64_t>> gaps_of(const Value& optimizer, const TagFile& file) {
  std::vector<std::vector<uint64_t>> gaps;
  size_t room = size_t{1} << 22;  // one for each parameter; a pickle can repeat a list at no cost
  for (const Value* group : optimizer.find("param_alignment_paddings").items()) {
    auto counts = group->counts(room);
    if (!counts) fail(EINVAL, "the alignment paddings in {} make no sense", printable(file.path));
    room -= counts->size();
    gaps.push_back(std::move(*counts));
  }
  return gaps;
}

// Each pickle is dropped once it is read, so that a thousand ranks take little memory.
void open_optimizers(const Folder& folder, const RankNames& names, CommonValue& world,
                     Ranks& ranks) {
  CommonValue stage("ZeRO stage");
  CommonValue step("optimizer's step");
  uint64_t world_size = 0;
  for (const auto& [number, name] : names) {
    const SharedFile file = folder.open(name);
    const Document saved = load_states(*file);
    const Value& optimizer = saved.root().find("optimizer_state_dict");
    if (!optimizer.find("ds_zero_partition_groups").is_none())
      refuse_layout("mixture-of-experts (MoE) layers", "according to " + file->path);
    world_size = world_size_of(optimizer).value_or(0);
    ranks.stage = optimizer.find("zero_stage").count().value_or(0);
    if (world_size == 0 || ranks.stage > 3)
      fail(EINVAL, "{} does not hold the state of a known ZeRO optimizer", printable(file->path));
    world.add(*file, static_cast<double>(world_size));
    stage.add(*file, static_cast<double>(ranks.stage));
    if (number == 0) ranks.gaps = gaps_of(optimizer, *file);
    ranks.optimizers.push_back(partitions_of(file, optimizer, ranks.stage));
    step.add(*file, step_of(ranks.optimizers.back(), optimizer));
  }
  require_all_ranks(names, world_size, kOptimizerSuffix);
}

void open_models(const Folder& folder, const RankNames& names, CommonValue& world, Ranks& ranks) {
  CommonValue step("step");
  for (const auto& [number, name] : names) {
    const SharedFile file = folder.open(name);
    Document saved = load_states(*file);
    refuse_by_model(saved.root(), file->path);
    world.add(*file, saved.root().find("dp_world_size").real());
    step.add(*file, saved.root().find("global_steps").real());
    if (ranks.model_files.empty()) ranks.model = std::move(saved);
    ranks.model_files.push_back(file);
  }
}

}  // namespace

StoredTensors::StoredTensors(SharedFile file, std::string prefix)
    : file_(std::move(file)), prefix_(std::move(prefix)) {
  for (const formats::Tensor& tensor : file_->layout->tensors) {
    if (!tensor.name.starts_with(prefix_)) continue;
    const std::string_view name = std::string_view(tensor.name).substr(prefix_.size());
    if (by_name_.emplace(name, &tensor).second) names_.push_back(name);
  }
}

const formats::Tensor* StoredTensors::find(std::string_view name) const {
  const auto found = by_name_.find(name);
  return found == by_name_.end() ? nullptr : found->second;
}

const formats::Tensor& StoredTensors::at(std::string_view name) const {
  if (const formats::Tensor* tensor = find(name)) return *tensor;
  const std::string& problem = file_->layout->problem;
  fail(EINVAL, "{} lacks the tensor {}{}{}", printable(file_->path),
       formats::quoted_name(prefix_ + std::string(name)), problem.empty() ? "" : ": ", problem);
}

bool is_rank_file(std::string_view name) {
  return mentions(name, "mp_rank_") &&
         (name.ends_with(kModelSuffix) || name.ends_with(kOptimizerSuffix));
}

// Some versions count sequence parallelism in mp_world_size, and others in tp_degree.
uint64_t model_slices_of(const Value& model) {
  const Value& degrees = model.find("checkpoint_parallel_dimensions");
  const uint64_t recorded = model.find("mp_world_size").count().value_or(1);
  const auto tensor = degrees.find("tp_degree").count();
  const uint64_t pipeline = degrees.find("pp_degree").count().value_or(1);
  return tensor == 1U && pipeline == 1 ? 1 : recorded;
}

std::optional<uint64_t> world_size_of(const Value& optimizer) {
  const Value& counts = optimizer.find("partition_count");
  std::optional<uint64_t> largest = counts.count();
  for (const Value* count : counts.items()) largest = std::max(largest, count->count());
  return largest == 0 ? std::nullopt : largest;
}

Ranks open_ranks(const Folder& folder) {
  const std::vector<std::string> names = folder.file_names();
  refuse_by_names(folder, names);
  const RankNames optimizer_names = names_by_rank(names, kOptimizerSuffix);
  const RankNames model_names = names_by_rank(names, kModelSuffix);
  const RankNames whole_model{{0, std::string(kWholeModelFile)}};
  Ranks ranks;
  CommonValue world("world size");
  open_optimizers(folder, optimizer_names, world, ranks);
  const bool is_stage3 = ranks.optimizers.empty() ? !model_names.empty() : ranks.stage == 3;
  open_models(folder, is_stage3 ? model_names : whole_model, world, ranks);
  if (ranks.optimizers.empty()) {
    const Value& model = ranks.model.root();
    if (!is_stage3 && model.find("param_shapes").is_none()) return ranks;
    if (folder.subfolder("zero")) refuse_layout("the universal layout", "it has the folder zero");
    fail(ENOENT, "every rank is missing: ZeRO keeps the weights in *{}, and there is no such file",
         kOptimizerSuffix);
  }
  if (is_stage3) require_all_ranks(model_names, ranks.optimizers.size(), kModelSuffix);
  return ranks;
}

}  // namespace ckptfs::checkpoint::deepspeed
