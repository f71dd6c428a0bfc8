// DeepSpeed, with or without ZeRO. With it, the joined model's floats are all given in fp32.

#include <algorithm>
#include <unordered_set>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/frameworks/deepspeed_partitions.h"
#include "checkpoint/frameworks/framework.h"
#include "formats/findings.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint {
namespace deepspeed {
namespace {

// Puts the module's state dict together again. The saved one has the names and their order, but
// its trained parameters are rounded copies, or in stage 3 empty.
class ModuleAssembler {
 public:
  explicit ModuleAssembler(const Ranks& ranks)
      : ranks_(ranks), module_(ranks.model_files.front(), "module.") {
    const formats::pickle::Value& saved = ranks.model.root();
    for (const auto* name : saved.find("buffer_names").items()) buffers_.insert(name->text());
    const auto shared = saved.find("shared_params").entries();
    for (size_t i = 0; i < shared.size(); i += 2)
      owners_[shared[i]->text()] = shared[i + 1]->text();
  }

  // `parameters` are the ones that ZeRO saved apart from the module.
  std::vector<WholeTensor> assemble(std::vector<WholeTensor> parameters) && {
    require_readable_module();
    std::unordered_map<std::string, WholeTensor*> waiting;
    for (WholeTensor& parameter : parameters) waiting.emplace(parameter.name, &parameter);
    for (const std::string_view name : module_.names()) {
      const formats::Tensor& stored = module_.at(name);
      if (const auto found = waiting.extract(std::string(name))) {
        add_parameter(std::move(*found.mapped()), stored);
      } else if (const WholeTensor* owner = owner_of(name, stored)) {
        add_alias(name, *owner);
      } else {
        add_stored(name, stored);
      }
    }
    // A module's own state_dict() may leave parameters out, or rename them.
    for (WholeTensor& parameter : parameters) {
      if (waiting.erase(parameter.name) != 0) add(std::move(parameter));
    }
    for (const auto& [alias, owner] : owners_) {
      const auto position = positions_.find(std::string(owner));
      if (position != positions_.end() && !positions_.contains(std::string(alias)))
        add_alias(alias, tensors_[position->second]);
    }
    add_buffer_replicas();
    return std::move(tensors_);
  }

 private:
  // An entry that is an object without a known tensor in it would leave a hole.
  void require_readable_module() const {
    const auto entries = ranks_.model.root().find("module").entries();
    for (size_t i = 0; i < entries.size(); i += 2) {
      if (entries[i + 1]->name().starts_with("torch._")) module_.at(entries[i]->text());
    }
  }

  void add(WholeTensor tensor) {
    positions_.emplace(tensor.name, tensors_.size());
    tensors_.push_back(std::move(tensor));
  }

  void note_place(const formats::Tensor& stored) {
    if (stored.elements() != 0) places_.try_emplace(stored.offset, &stored, tensors_.size());
  }

  void add_parameter(WholeTensor parameter, const formats::Tensor& stored) {
    const bool is_piece = std::ranges::any_of(parameter.pieces, [&](const Piece& piece) {
      return piece.file == module_.file() && piece.stored->offset == stored.offset;
    });
    if (!is_piece && stored.shape == parameter.shape && stored.elements() != 0)
      parameter.replicas.push_back(whole_piece(module_.file(), stored));
    note_place(stored);
    parameter.trained_as = stored.dtype;
    add(std::move(parameter));
  }

  // Without ZeRO, and in older versions, only a common storage shows that two names are tied.
  const WholeTensor* owner_of(std::string_view name, const formats::Tensor& stored) const {
    if (const auto owner = owners_.find(name); owner != owners_.end()) {
      const auto position = positions_.find(std::string(owner->second));
      if (position != positions_.end()) return &tensors_[position->second];
    }
    const auto place = places_.find(stored.offset);
    if (place == places_.end()) return nullptr;
    const auto& [first, position] = place->second;
    const bool is_same = first->shape == stored.shape && first->strides == stored.strides &&
                         first->dtype == stored.dtype;
    return is_same ? &tensors_[position] : nullptr;
  }

  void add_alias(std::string_view name, WholeTensor tensor) {
    if (tensor.alias_of.empty()) tensor.alias_of = tensor.name;
    tensor.name = name;
    add(std::move(tensor));
  }

  // A buffer, extra state, or a parameter that was not partitioned.
  void add_stored(std::string_view name, const formats::Tensor& stored) {
    if (ranks_.stage == 3 && stored.elements() == 0 && !buffers_.contains(name) &&
        !name.ends_with("_extra_state")) {
      // exclude_frozen_parameters removes a parameter, and may leave its other names behind.
      if (const auto owner = owners_.find(name);
          owner != owners_.end() && module_.find(owner->second) == nullptr) {
        return;
      }
      fail(EINVAL,
           "no rank holds the values of {}; older versions of DeepSpeed leave frozen and shared "
           "parameters out of ZeRO-3 checkpoints",
           formats::quoted_name(name));
    }
    WholeTensor tensor = whole_tensor(module_.file(), stored);
    tensor.name = name;
    note_place(stored);
    add(std::move(tensor));
  }

  void add_buffer_replicas() {
    for (size_t rank = 1; rank < ranks_.model_files.size() && !buffers_.empty(); ++rank) {
      const StoredTensors other(ranks_.model_files[rank], "module.");
      for (WholeTensor& tensor : tensors_) {
        const formats::Tensor* copy = other.find(tensor.name);
        if (buffers_.contains(tensor.name) && copy != nullptr && copy->shape == tensor.shape)
          tensor.replicas.push_back(whole_piece(other.file(), *copy));
      }
    }
  }

  const Ranks& ranks_;
  StoredTensors module_;
  std::unordered_set<std::string_view> buffers_;
  std::map<std::string_view, std::string_view> owners_;  // by alias
  std::vector<WholeTensor> tensors_;
  std::unordered_map<std::string, size_t> positions_;  // in tensors_
  // By offset in the file: the module's first tensor there, and its position.
  std::unordered_map<uint64_t, std::pair<const formats::Tensor*, size_t>> places_;
};

JoinedTag join_unpartitioned(const Ranks& ranks) {
  JoinedTag joined{.source = "DeepSpeed without ZeRO"};
  joined.model.tensors = ModuleAssembler(ranks).assemble({});
  const formats::pickle::Value& optimizer = ranks.model.root().find("optimizer");
  const std::string problem =
      "without ZeRO, DeepSpeed does not record which parameters the optimizer's tensors belong to";
  if (!optimizer.is_none()) joined.optimizer.problem = problem;
  if (!optimizer.find("fp32_groups_flat").is_none() || !optimizer.find("fp32_groups").is_none())
    joined.master.problem = problem;
  return joined;
}

TensorSet fp32_model(const Ranks& ranks, const std::vector<WholeTensor>& master) {
  try {
    std::vector<WholeTensor> parameters = join_frozen(ranks);
    parameters.insert(parameters.end(), master.begin(), master.end());
    TensorSet model{.tensors = ModuleAssembler(ranks).assemble(std::move(parameters))};
    for (WholeTensor& tensor : model.tensors) {
      if (!is_float(tensor.dtype)) continue;
      if (!tensor.trained_as) tensor.trained_as = tensor.dtype;
      tensor.dtype = DType::f32;
    }
    return model;
  } catch (const Error& error) {
    return {.problem = error.what()};
  }
}

std::optional<JoinedTag> join_ranks(const Folder& tag) {
  if (!std::ranges::any_of(tag.file_names(), is_rank_file)) return std::nullopt;
  const Ranks ranks = open_ranks(tag);
  if (ranks.optimizers.empty()) return join_unpartitioned(ranks);
  Trained trained = cut_partitions(ranks);
  const std::string kind =
      ranks.stage == 0 ? "BF16_Optimizer" : fmt::format("ZeRO-{}", ranks.stage);
  const size_t count = ranks.optimizers.size();
  return JoinedTag{
      .source = fmt::format("DeepSpeed {}, {} rank{}", kind, count, count == 1 ? "" : "s"),
      .model = fp32_model(ranks, trained.master),
      .master = {.tensors = std::move(trained.master)},
      .optimizer = std::move(trained.optimizer)};
}

std::optional<std::string> first_zero_file(const Folder& folder, std::string_view ending) {
  for (const auto& [name, entry] : folder.entries()) {
    if (name.find("zero_pp_rank_") != std::string::npos && name.ends_with(ending)) return name;
  }
  return std::nullopt;
}

// With sequence parallelism, each partition is saved once, under whichever mp_rank its rank has.
std::string check_unsliced(const Folder& folder, uint64_t partitions, std::string_view start,
                           std::string_view ending) {
  std::unordered_set<std::string_view> found;
  for (const auto& [name, entry] : folder.entries()) {
    if (name.ends_with(ending))
      found.insert(std::string_view(name).substr(0, name.find("mp_rank_")));
  }
  for (uint64_t rank = 0; rank < partitions; ++rank) {
    const std::string prefix = fmt::format("{}zero_pp_rank_{}_", start, rank);
    if (found.contains(prefix)) continue;
    return missing(fmt::format("{}mp_rank_00{}", prefix, ending), "DeepSpeed's partition count");
  }
  return "";
}

// Its `latest` file proves nothing: rank 0 writes that without waiting for the others.
std::string check_deepspeed(const Folder& folder) {
  if (!folder.has_any(is_rank_file)) return "";
  const auto stage3_model = first_zero_file(folder, kModelSuffix);
  const std::string model_file = stage3_model.value_or(fmt::format("mp_rank_00{}", kModelSuffix));
  if (!folder.has(model_file)) return "DeepSpeed's model states are missing";
  const auto saved = formats::load_torch_object(*folder.view(model_file));
  const auto& model = saved.root();
  const auto optimizer_file = first_zero_file(folder, kOptimizerSuffix);
  const bool is_partitioned =
      !model.find("param_shapes").is_none() && model.find("optimizer").is_none();
  if (is_partitioned && !optimizer_file) return "DeepSpeed's optimizer states are missing";

  uint64_t partitions = 0;
  if (optimizer_file) {
    const auto states = formats::load_torch_object(*folder.view(*optimizer_file));
    partitions = world_size_of(states.root().find("optimizer_state_dict")).value_or(0);
  }
  if (partitions == 0) partitions = model.find("dp_world_size").count().value_or(1);
  const std::string_view precision =
      optimizer_file.value_or("").starts_with("bf16_") ? "bf16_" : "";
  const uint64_t slices = model_slices_of(model);
  if (!optimizer_file && !stage3_model) partitions = 1;
  if (slices == 1) {
    const std::string reason =
        check_unsliced(folder, stage3_model ? partitions : 0, "", kModelSuffix);
    return reason.empty() && optimizer_file
               ? check_unsliced(folder, partitions, precision, kOptimizerSuffix)
               : reason;
  }
  for (uint64_t slice = 0; slice < slices; ++slice) {
    for (uint64_t rank = 0; rank < std::max<uint64_t>(partitions, 1); ++rank) {
      const std::string whole = fmt::format("mp_rank_{:02}", slice);
      const std::string part = fmt::format("zero_pp_rank_{}_{}", rank, whole);
      std::string name = fmt::format("{}{}", stage3_model ? part : whole, kModelSuffix);
      if (folder.has(name) && optimizer_file) {
        name = fmt::format("{}{}{}", precision, part, kOptimizerSuffix);
      }
      if (!folder.has(name)) return missing(name, "DeepSpeed's partition count");
    }
  }
  return "";
}

// With those of pipeline layers, which have no rank in their names.
bool holds_states(Name name) {
  return name.ends_with(kModelSuffix) || name.ends_with(kOptimizerSuffix) ||
         name.ends_with("-model_states.pt");
}

}  // namespace
}  // namespace deepspeed

extern const Framework kDeepSpeed{
    .is_rank_file = deepspeed::holds_states,
    .has_layout = [](const Folder& folder) { return folder.has_any(deepspeed::is_rank_file); },
    .why_shards_are_missing = deepspeed::check_deepspeed,
    .join = deepspeed::join_ranks,
};

}  // namespace ckptfs::checkpoint
