#include "ops/updates/adapter.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/findings.h"
#include "ops/tensors/storage.h"
#include "ops/updates/adapter_merge.h"
#include "ops/updates/sparse_edit.h"

namespace ckptfs::ops {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";

// What an adapter holds for one parameter of the model.
struct AdapterParts {
  using Slot = std::optional<UpdateTensor>;
  Slot whole, lora_a, lora_b, embedding_a, embedding_b, lora_bias, magnitude, ia3;

  bool has_lora() const { return lora_a || lora_b || embedding_a || embedding_b || magnitude; }
};
using PartsByParameter = std::map<std::string, AdapterParts>;

struct AdapterRole {
  std::string_view suffix;
  std::string_view parameter;
  AdapterParts::Slot AdapterParts::* slot;
};
constexpr std::array<AdapterRole, 8> kAdapterRoles{{
    {".lora_A.weight", ".weight", &AdapterParts::lora_a},
    {".lora_B.weight", ".weight", &AdapterParts::lora_b},
    {".lora_B.bias", ".bias", &AdapterParts::lora_bias},
    {".lora_embedding_A", ".weight", &AdapterParts::embedding_a},
    {".lora_embedding_B", ".weight", &AdapterParts::embedding_b},
    {".lora_magnitude_vector", ".weight", &AdapterParts::magnitude},
    {".lora_magnitude_vector.weight", ".weight", &AdapterParts::magnitude},
    {".ia3_l", ".weight", &AdapterParts::ia3},
}};

// The name in the model without PEFT's wrappers.
std::string unwrapped_name(std::string name) {
  if (name.starts_with(kPeftPrefix)) name.erase(0, kPeftPrefix.size());
  for (const std::string_view wrapper : {".base_layer.", ".modules_to_save."}) {
    for (size_t at = 0; (at = name.find(wrapper)) != std::string::npos;) {
      name.erase(at, wrapper.size() - 1);
    }
  }
  return name;
}

PartsByParameter sort_adapter_parts(const UpdateFile& weights, const AdapterConfig& config) {
  PartsByParameter parts;
  for (const UpdateTensor& array : tensors_in(weights)) {
    const std::string name = unwrapped_name(array.tensor.name);
    const auto has = [&](std::string_view text) { return name.find(text) != std::string::npos; };
    if (has(".original_module.")) continue;  // what modules_to_save replaced
    const auto* role = std::ranges::find_if(
        kAdapterRoles, [&](const AdapterRole& known) { return name.ends_with(known.suffix); });
    if (role != kAdapterRoles.end() && (role->slot != &AdapterParts::ia3) == config.is_lora()) {
      const std::string module = name.substr(0, name.size() - role->suffix.size());
      parts[module + std::string(role->parameter)].*role->slot = array;
    } else if (has(".lora_") || has(".ia3_") || has(".trainable_tokens_")) {
      fail(ENOTSUP, "{} holds {}, which is no part of plain {}", weights.path,
           formats::quoted_name(array.tensor.name), config.is_lora() ? "LoRA or DoRA" : "IA3");
    } else {
      parts[name].whole = array;
    }
  }
  if (parts.empty()) fail(EINVAL, "{} holds no tensors", weights.path);
  return parts;
}

std::string module_of_parameter(const std::string& name) {
  return name.substr(0, name.rfind('.'));
}

class AdapterPlanner {
 public:
  AdapterPlanner(const AdapterConfig& config, const UpdateFile& weights, const Targets& targets)
      : config_(config), targets_(targets), parts_(sort_adapter_parts(weights, config)) {
    learn_orientations();
  }

  std::vector<Edit> edits(std::span<const TagTensor> tied_copies) && {
    for (const auto& [name, parts] : parts_) plan(name, parts);
    refuse_untying();
    change_alike(tied_copies);
    std::vector<Edit> edits;
    for (auto& [tensor, recipe] : recipes_) {
      edits.push_back(
          recipe.b || recipe.factors
              ? merge_edit(std::move(recipe))
              : sparse_edit(recipe.target, every_element_of(*recipe.start), SparseMode::set));
    }
    return edits;
  }

 private:
  // Nothing if the filter leaves it out.
  std::optional<TagTensor> choose(const std::string& name, std::vector<TagTensor> found) const {
    if (found.empty() && targets_.would_admit(name)) {
      fail(ENOENT,
           "{} has no tensor {}, which the adapter changes. If this is the right base, the tensor "
           "is new, was tied to another or is saved in another form; merge with PEFT's "
           "merge_and_unload()",
           targets_.tag().path, formats::quoted_name(name));
    }
    std::erase_if(found, [&](const TagTensor& t) { return !targets_.filter().admits(t); });
    if (found.size() > 1) {
      fail(EINVAL, "the adapter's {} may be {} in {} or {} in {}; choose with --include",
           formats::quoted_name(name), formats::quoted_name(found[0].name()), found[0].file->path,
           formats::quoted_name(found[1].name()), found[1].file->path);
    }
    return found.empty() ? std::nullopt : std::optional(found[0]);
  }

  // PEFT saves both of two tied embeddings, of which a safetensors base has only one.
  bool is_tied_copy(const AdapterParts& parts) const {
    if (!parts.whole || parts.has_lora() || parts.ia3) return false;
    if (parts.whole->tensor.shape.size() != 2) return false;
    return std::ranges::any_of(parts_, [&](const auto& other) {
      return other.second.whole && hold_same_bits(*parts.whole, *other.second.whole) &&
             !targets_.matching_parameter(other.first).empty();
    });
  }

  // modules_to_save trains a copy of a tied weight, but here a change to it would show in its twin.
  void refuse_untying() const {
    const std::vector<TagTensor>& all = targets_.all();
    const auto start_of = [&](size_t i) {
      const auto recipe = recipes_.find(all[i].tensor);
      return recipe != recipes_.end() ? recipe->second.start : std::nullopt;
    };
    for (const std::vector<size_t>& group : overlapping_groups(all)) {
      for (const size_t i : group) {
        const auto start = start_of(i);
        if (!start || hold_same_bits(*start, {all[i].file->view, *all[i].tensor})) continue;
        for (const size_t twin : group) {
          if (twin == i || !is_same_view(all[i], all[twin])) continue;
          if (const auto other = start_of(twin); other && hold_same_bits(*start, *other)) continue;
          fail(ENOTSUP, "the adapter unties {} from {}; save the base with separate copies of them",
               formats::quoted_name(all[i].name()), formats::quoted_name(all[twin].name()));
        }
      }
    }
  }

  void change_alike(std::span<const TagTensor> copies) {
    const auto merges = [](const AdapterRecipe& recipe) { return recipe.b || recipe.factors; };
    std::optional<AdapterRecipe> shared;
    for (const TagTensor& copy : copies) {
      const auto own = recipes_.find(copy.tensor);
      if (own == recipes_.end()) continue;
      if (shared && merges(*shared) && merges(own->second)) {
        fail(ENOTSUP,
             "the adapter changes both {} and {}, which are tied; merge with PEFT's "
             "merge_and_unload()",
             formats::quoted_name(shared->target.name()), formats::quoted_name(copy.name()));
      }
      if (!shared || merges(own->second)) shared = own->second;
    }
    for (const TagTensor& copy : copies) {
      if (!shared || !targets_.filter().admits(copy)) continue;
      shared->target = copy;
      recipes_[copy.tensor] = *shared;
    }
  }

  AdapterRecipe& recipe_for(const TagTensor& target) {
    AdapterRecipe& recipe = recipes_[target.tensor];
    recipe.target = target;
    return recipe;
  }

  static void require_fit(bool fits, const UpdateTensor& part, const TagTensor& target) {
    if (fits) return;
    fail(EINVAL,
         "the adapter's {} {} does not fit {} {}; is this the model that it was trained on?",
         formats::quoted_name(part.tensor.name), bracketed(part.tensor.shape),
         formats::quoted_name(target.name()), bracketed(target.tensor->shape));
  }

  void plan(const std::string& name, const AdapterParts& parts) {
    std::vector<TagTensor> found = targets_.matching_parameter(name);
    if (found.empty() && is_tied_copy(parts)) return;
    const auto target = choose(name, std::move(found));
    if (!target) return;
    if (const auto [other, is_new] = names_.emplace(target->tensor, name); !is_new) {
      fail(EINVAL, "both {} and {} of the adapter look like {} of the base",
           formats::quoted_name(other->second), formats::quoted_name(name),
           formats::quoted_name(target->name()));
    }
    const std::string module = module_of_parameter(name);
    const std::vector<uint64_t>& shape = target->tensor->shape;
    AdapterRecipe& recipe = recipe_for(*target);
    if (parts.whole) require_fit(parts.whole->tensor.shape == shape, *parts.whole, *target);
    recipe.start = parts.whole;
    if (parts.lora_bias) {
      require_fit(shape.size() == 1 && parts.lora_bias->tensor.shape == shape, *parts.lora_bias,
                  *target);
      recipe.b = parts.lora_bias;
      recipe.scale = config_.scale_of(module);
    }
    if (parts.has_lora()) plan_lora(module, parts, recipe);
    if (parts.ia3) plan_ia3(module, *parts.ia3, recipe);
  }

  void plan_lora(const std::string& module, const AdapterParts& parts,
                 AdapterRecipe& recipe) const {
    const bool is_embedding = parts.embedding_a.has_value();
    recipe.a = is_embedding ? parts.embedding_a : parts.lora_a;
    recipe.b = is_embedding ? parts.embedding_b : parts.lora_b;
    if (!recipe.a || !recipe.b || parts.magnitude.has_value() != config_.uses_dora()) {
      fail(EINVAL, "the adapter's tensors for {} are not those that its configuration calls for",
           formats::quoted_name(module));
    }
    const TagTensor& target = recipe.target;
    const std::vector<uint64_t>& shape = target.tensor->shape;
    const std::vector<uint64_t>& a = recipe.a->tensor.shape;
    require_fit(shape.size() >= 2 && a.size() == shape.size(), *recipe.a, target);
    const uint64_t rank = config_.rank_of(module);
    if (rank == 0 || a[0] != rank) {
      fail(EINVAL, "the adapter has rank {} for {}, but its configuration says {}", a[0],
           formats::quoted_name(module), rank);
    }
    recipe.transposed = is_embedding || is_transposed(target, a[1] == shape[0]);
    recipe.axis = recipe.transposed ? 1 : 0;  // of the outputs
    recipe.scale = config_.scale_of(module);

    std::vector<uint64_t> expected = shape;
    expected[0] = rank;
    expected[1] = shape[1 - recipe.axis];
    require_fit(a == expected && (shape.size() == 2 || !recipe.transposed), *recipe.a, target);
    std::ranges::fill(expected, 1);
    expected[0] = shape[recipe.axis];
    expected[1] = rank;
    require_fit(recipe.b->tensor.shape == expected, *recipe.b, target);
    if (!parts.magnitude) return;
    require_fit(parts.magnitude->tensor.elements() == shape[recipe.axis], *parts.magnitude, target);
    recipe.factors = parts.magnitude;
    recipe.normalizes = true;
  }

  void plan_ia3(const std::string& module, const UpdateTensor& vector, AdapterRecipe& recipe) {
    const TagTensor& target = recipe.target;
    const std::vector<uint64_t>& shape = target.tensor->shape;
    require_fit(shape.size() >= 2 && vector.tensor.shape.size() == shape.size(), vector, target);
    const uint64_t length = vector.tensor.elements();
    const bool shape_tells = shape.size() == 2 && length > 1;
    const bool on_inputs =
        shape_tells ? vector.tensor.shape[0] == 1 : config_.is_feedforward(module);
    const bool transposed = is_transposed(target, length == shape[on_inputs ? 0 : 1]);
    recipe.axis = on_inputs != transposed ? 1 : 0;
    require_fit(length == shape[recipe.axis], vector, target);
    recipe.factors = vector;
    if (on_inputs) return;
    const auto bias = bias_beside(target);
    if (!bias || !targets_.filter().admits(*bias)) return;
    require_fit(bias->tensor->shape == std::vector{length}, vector, *bias);
    recipe_for(*bias).factors = vector;
  }

  std::optional<TagTensor> bias_beside(const TagTensor& weight) const {
    const std::string name = module_of_parameter(weight.name()) + ".bias";
    auto index = targets_.index_of(name);
    if (!index) index = targets_.index_of(weight.file->path + ':' + name);
    return index ? std::optional(targets_.all()[*index]) : std::nullopt;
  }

  // A bias shows which axis of an oblong weight holds the outputs.
  void learn_orientations() {
    for (const TagTensor& weight : targets_.all()) {
      const std::vector<uint64_t>& shape = weight.tensor->shape;
      if (shape.size() != 2 || shape[0] == shape[1] || !weight.name().ends_with(".weight"))
        continue;
      const auto bias = bias_beside(weight);
      if (!bias) continue;
      const bool transposed = bias->tensor->elements() == shape[1];
      orientations_.emplace_back(weight.name(), transposed);
      has_transposed_layers_ = has_transposed_layers_ || transposed;
    }
  }

  // Whether a weight is stored as [inputs, outputs], as GPT-2's Conv1D does. PEFT goes by each
  // layer's class and saves only the last answer, so a square weight follows its nearest neighbour.
  bool is_transposed(const TagTensor& weight, bool fits_transposed) const {
    const std::vector<uint64_t>& shape = weight.tensor->shape;
    if (shape.size() != 2) return false;
    if (shape[0] != shape[1]) return fits_transposed;
    bool answer = config_.fan_in_fan_out();
    if (!has_transposed_layers_) return answer;
    size_t nearest = weight.name().find('.');
    for (const auto& [name, transposed] : orientations_) {
      const size_t shared = std::ranges::mismatch(name, weight.name()).in1 - name.begin();
      if (shared <= nearest) continue;
      nearest = shared;
      answer = transposed;
    }
    return answer;
  }

  const AdapterConfig& config_;
  const Targets& targets_;
  PartsByParameter parts_;
  std::vector<std::pair<std::string_view, bool>> orientations_;
  bool has_transposed_layers_ = false;
  std::map<const formats::Tensor*, AdapterRecipe> recipes_;
  std::map<const formats::Tensor*, std::string> names_;  // in the adapter
};

}  // namespace

bool hold_same_bits(const UpdateTensor& a, const UpdateTensor& b) {
  if (a.tensor.dtype != b.tensor.dtype || a.tensor.shape != b.tensor.shape) return false;
  for (uint64_t first = 0; first < a.tensor.elements(); first += kChunkElements) {
    Bytes left(std::min(kChunkElements, a.tensor.elements() - first) * size_of(a.tensor.dtype));
    Bytes right(left.size());
    a.read(first, left);
    b.read(first, right);
    if (left != right) return false;
  }
  return true;
}

std::vector<SavedParameter> saved_parameters(const AdapterConfig& config,
                                             const UpdateFile& weights) {
  std::vector<SavedParameter> saved;
  for (const auto& [name, parts] : sort_adapter_parts(weights, config)) {
    const bool is_own_copy = !parts.has_lora() && !parts.ia3 && !config.keeps_weights_tied();
    if (parts.whole) saved.push_back({name, *parts.whole, is_own_copy});
  }
  return saved;
}

std::vector<Edit> adapter_edits(const AdapterConfig& config, const UpdateFile& weights,
                                const Targets& targets, std::span<const TagTensor> tied_copies) {
  return AdapterPlanner(config, weights, targets).edits(tied_copies);
}

}  // namespace ckptfs::ops
