#include "ops/updates/untie.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/frameworks/framework.h"
#include "formats/safetensors.h"
#include "ops/snapshot.h"
#include "ops/tensors/storage.h"
#include "ops/tensors/tag_editor.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

using ConfigJson = nlohmann::ordered_json;

constexpr std::string_view kModelConfig = "config.json";
constexpr std::string_view kShardIndex = "model.safetensors.index.json";
constexpr const char* kTieSetting = "tie_word_embeddings";

// The saved names of an embedding, and of the output layer that goes with it.
constexpr std::array<std::pair<std::string_view, std::string_view>, 9> kHeadOfEmbedding{{
    {"model.embed_tokens.weight", "lm_head.weight"},
    {"model.decoder.embed_tokens.weight", "lm_head.weight"},
    {"model.language_model.embed_tokens.weight", "lm_head.weight"},
    {"language_model.model.embed_tokens.weight", "language_model.lm_head.weight"},
    {"transformer.wte.weight", "lm_head.weight"},
    {"transformer.word_embeddings.weight", "lm_head.weight"},
    {"backbone.embeddings.weight", "lm_head.weight"},
    {"gpt_neox.embed_in.weight", "embed_out.weight"},
    {"wte.weight", "lm_head.weight"},
}};

bool is_weight_of(std::string_view name, std::initializer_list<std::string_view> modules) {
  const std::vector<std::string_view> keys = split(name, '.');
  return keys.size() >= 2 && keys.back() == "weight" &&
         std::ranges::find(modules, keys.end()[-2]) != modules.end();
}

bool is_embedding_name(std::string_view name) {
  return is_weight_of(name, {"embed_tokens", "wte", "word_embeddings", "embed_in", "embeddings",
                             "shared", "tok_embeddings", "embed_token", "tokens_embed"});
}

bool is_head_name(std::string_view name) {
  return is_weight_of(name, {"lm_head", "embed_out", "decoder", "proj_out", "vocab_projector"});
}

std::optional<ConfigJson> json_in(const Tag& tag, std::string_view name) {
  const auto file = std::ranges::find(tag.files, name, &TagFile::path);
  if (file == tag.files.end()) return std::nullopt;
  const std::string text = checkpoint::read_as_text(*file->view, name);
  ConfigJson value = ConfigJson::parse(text, nullptr, false);
  if (!value.is_object()) {
    throw Error(EINVAL, checkpoint::why_not_json(join_path(tag.path, name), text));
  }
  return value;
}

// Null where it is left out, as it may be when it has its default.
ConfigJson tie_setting(const ConfigJson& config) {
  ConfigJson setting = config.value(kTieSetting, ConfigJson());
  const auto text = config.find("text_config");
  if (setting != true && text != config.end() && text->contains(kTieSetting)) {
    setting = text->at(kTieSetting);
  }
  return setting;
}

// For a base that has no output layer. `is_wrapped` says that the adapter was trained on a model
// around it, as GPT2LMHeadModel is around GPT2Model.
bool ties_missing_head(const ConfigJson& config, bool is_wrapped) {
  const std::string kind = config.value("architectures", ConfigJson()).dump();
  const bool predicts_tokens =
      std::ranges::any_of(std::array{"LM", "Generation", "PreTraining", "ToText"},
                          [&](const char* word) { return kind.find(word) != std::string::npos; });
  if (predicts_tokens) return true;
  if (is_wrapped && kind.ends_with("Model\"]")) return tie_setting(config) != false;
  return tie_setting(config) == true && kind == "null";
}

bool retrains_one_alone(const Targets& base, const SavedParameter* embedding,
                        const SavedParameter* head) {
  if (embedding != nullptr && head != nullptr) {
    return !hold_same_bits(embedding->values, head->values);
  }
  // Beneath LoRA it is no copy, but the shared weight itself.
  const SavedParameter* only = embedding != nullptr ? embedding : head;
  if (only == nullptr || !only->is_own_copy) return false;
  return std::ranges::none_of(base.all(), [&](const TagTensor& tensor) {
    return is_embedding_name(tensor.name()) &&
           hold_same_bits(only->values, {tensor.file->view, *tensor.tensor});
  });
}

std::unique_ptr<Handle> replace_file(Tree& tree, Ino folder, std::string_view name) {
  const uint32_t mode = tree.lookup(folder, name).value_or(Inode()).mode;
  tree.edit([&](TreeEdit& edit) { edit.vacate({folder, name}, false); });
  return tree.open(tree.make(folder, name, own_node(S_ISREG(mode) ? mode : S_IFREG | 0644)).ino,
                   O_WRONLY);
}

void replace_json(Tree& tree, Ino folder, std::string_view name, const ConfigJson& value) {
  const auto file = replace_file(tree, folder, name);
  file->write(0, bytes_of(value.dump(2, ' ', false, ConfigJson::error_handler_t::replace) + '\n'));
  file->flush();
}

// Writes the embedding's file again, with a copy of it under the name `head`.
void add_head(Tree& tree, Ino folder, const TagTensor& embedding, std::string_view head,
              const Progress& progress) {
  const FileView& original = *embedding.file->view;
  std::vector<formats::Tensor> tensors = embedding.file->layout->tensors;
  tensors.push_back(*embedding.tensor);
  tensors.back().name = head;
  std::ranges::stable_sort(tensors, {}, &formats::Tensor::offset);
  const auto file = replace_file(tree, folder, embedding.file->path);
  const Bytes header =
      formats::safetensors_header(tensors, formats::safetensors_metadata(original));
  file->write(0, header);
  uint64_t written = header.size();
  ReadAhead ahead;
  for (const formats::Tensor& tensor : tensors) {
    for (uint64_t done = 0; done < tensor.span(); done += kMiB) {
      const uint64_t size = std::min(kMiB, tensor.span() - done);
      for (const Slice& slice : original.read_slices(tensor.offset + done, size, &ahead)) {
        file->write(written, slice.bytes);
        written += slice.bytes.size();
      }
      if (progress) progress(0, 0);
    }
  }
  file->flush();
}

// Nothing if the output layer's name cannot be told from the embedding's.
std::optional<std::pair<TagTensor, std::string_view>> embedding_and_head(const Targets& base) {
  for (const auto& [embedding, head] : kHeadOfEmbedding) {
    const auto index = base.index_of(std::string(embedding));
    if (!index) continue;
    const TagTensor& tensor = base.all()[*index];
    if (tensor.file->layout->format == "safetensors" && parent_path(tensor.file->path).empty()) {
      return std::pair(tensor, head);
    }
  }
  return std::nullopt;
}

}  // namespace

std::vector<TagTensor> tied_copies_in(const Targets& base) {
  const auto head = std::ranges::find_if(base.all(), is_head_name, &TagTensor::name);
  if (head == base.all().end()) return {};
  const std::optional<ConfigJson> config = json_in(base.tag(), kModelConfig);
  if (!config || tie_setting(*config) == false) return {};
  std::vector<TagTensor> copies{*head};
  for (const TagTensor& other : base.all()) {
    if (is_embedding_name(other.name()) &&
        other.file->layout->format == head->file->layout->format && !is_same_view(other, *head) &&
        hold_same_bits({head->file->view, *head->tensor}, {other.file->view, *other.tensor})) {
      copies.push_back(other);
    }
  }
  if (copies.size() == 1) copies.clear();
  return copies;
}

std::unique_ptr<UntiedBase> UntiedBase::make(Tree& tree, const Targets& base,
                                             const std::vector<SavedParameter>& adapter,
                                             const std::string& destination,
                                             const Progress& progress) {
  const auto saved = [&](bool (*is_named)(std::string_view)) -> const SavedParameter* {
    const auto found = std::ranges::find_if(adapter, is_named, &SavedParameter::name);
    return found != adapter.end() ? &*found : nullptr;
  };
  const Tag& tag = base.tag();
  if (!retrains_one_alone(base, saved(is_embedding_name), saved(is_head_name))) return nullptr;
  std::optional<ConfigJson> config = json_in(tag, kModelConfig);
  const bool has_head = std::ranges::any_of(base.all(), is_head_name, &TagTensor::name);
  if (!config) return nullptr;
  const bool is_wrapped = std::ranges::none_of(
      adapter, [&](const SavedParameter& one) { return base.index_of(one.name).has_value(); });
  const bool is_tied = has_head ? tie_setting(*config) == true || !tied_copies_in(base).empty()
                                : ties_missing_head(*config, is_wrapped);
  if (!is_tied) return nullptr;
  const auto missing = has_head ? std::nullopt : embedding_and_head(base);
  // Such models share the weight more widely, and T5 computes differently once it is untied.
  const bool has_encoder = config->value("is_encoder_decoder", ConfigJson()) == true;
  if (has_encoder || (!has_head && !missing)) {
    fail(ENOTSUP,
         "the adapter unties the embedding of {} from its output layer, which ckptfs cannot do "
         "for this model; merge it with PEFT's merge_and_unload()",
         tag.path);
  }

  auto untied = std::make_unique<UntiedBase>(tree, path_outside_of(tag, destination));
  Draft& draft = untied->draft_;
  const Ino top = clone_into(tree, tag.inode.ino, draft.directory(), draft.name()).ino;
  draft.prefer_base(top, tag.inode.ino);
  (*config)[kTieSetting] = false;
  if (const auto text = config->find("text_config"); text != config->end() && text->is_object()) {
    (*text)[kTieSetting] = false;
  }
  replace_json(tree, top, kModelConfig, *config);
  if (missing) {
    const auto& [embedding, head] = *missing;
    require_all_tensors_found(tag, *embedding.file);
    add_head(tree, top, embedding, head, progress);
    auto index = json_in(tag, kShardIndex);
    if (index && index->value("weight_map", ConfigJson()).is_object()) {
      (*index)["weight_map"][std::string(head)] = embedding.file->path;
      const auto grow = [&](const char* path, uint64_t by) {
        const ConfigJson::json_pointer place(path);
        if (!index->contains(place) || !index->at(place).is_number()) return;
        index->at(place) = index->at(place).get<uint64_t>() + by;
      };
      grow("/metadata/total_size", embedding.tensor->span());
      grow("/metadata/total_parameters", embedding.tensor->elements());
      replace_json(tree, top, kShardIndex, *index);
    }
  }
  draft.pack(progress);
  untied->tag_ = checkpoint::open_tag(tree, tree.store().read().path_of(top).value_or(""));
  untied->tag_.path = tag.path;  // for messages
  return untied;
}

}  // namespace ckptfs::ops
