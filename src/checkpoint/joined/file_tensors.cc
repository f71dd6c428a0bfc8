#include "checkpoint/joined/saved_tensors.h"

#include <algorithm>
#include <charconv>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "checkpoint/joined/pickled_modules.h"
#include "formats/safetensors.h"
#include "formats/torch.h"

namespace ckptfs::checkpoint {
namespace {

using KeyPath = std::span<const formats::Key>;
using NamesByNumber = std::map<std::string, std::string>;

void require_whole_tensor(const TagFile& file, const formats::Tensor& tensor) {
  const KeyPath path = tensor.path;
  if (keys_below_sharded_tensor(tensor) > 0) {
    fail(ENOTSUP,
         "{} holds one rank's part of {}; name a folder with the numbered files of all ranks",
         file.path, formats::quoted_name(tensor.name));
  }
  if (file.layout->format == "flax" && path.size() > 1 && path[path.size() - 2].text == "chunks") {
    fail(ENOTSUP, "{} holds an array in chunks, such as {}, which is not supported", file.path,
         formats::quoted_name(tensor.name));
  }
  if (tensor.name.find("@@.") != std::string::npos) {
    fail(ENOTSUP, "{} holds {} in slices, which is not supported; save with pickle protocol 4",
         file.path, formats::quoted_name(tensor.name));
  }
}

// The layout has only the integers of the one, and nothing of the other.
void require_stored_values(const TagFile& file, const formats::pickle::Document& saved_object) {
  for (const formats::pickle::Value& value : saved_object.values()) {
    if (value.name() == "torch._utils._rebuild_qtensor") {
      fail(ENOTSUP, "{} holds torch's quantized tensors, which safetensors cannot; dequantize them",
           file.path);
    }
    if (value.name() == "torch._utils._rebuild_meta_tensor_no_storage") {
      fail(EINVAL, "{} holds a tensor without values, which was on the meta device", file.path);
    }
  }
}

NamesByNumber recorded_parameter_names(const formats::pickle::Value& root, KeyPath optimizer) {
  NamesByNumber names;
  for (const auto* group : value_at(root, optimizer).find("param_groups").items()) {
    const auto numbers = group->find("params").items();
    const auto texts = group->find("param_names").items();
    for (size_t i = 0; i < numbers.size() && numbers.size() == texts.size(); ++i) {
      const auto number = numbers[i]->integer();
      if (number && !texts[i]->text().empty()) names[std::to_string(*number)] = texts[i]->text();
    }
  }
  return names;
}

void name_optimizer_state(const formats::pickle::Value& root, std::vector<SavedTensor>& tensors) {
  std::optional<KeyPath> optimizer;
  NamesByNumber names;
  for (SavedTensor& saved : tensors) {
    std::vector<formats::Key>& path = saved.path;
    const auto state = std::ranges::adjacent_find(path, [](const auto& key, const auto& next) {
      return key.text == "state" && next.kind == formats::Key::Kind::integer;
    });
    if (state == path.end()) continue;
    const KeyPath container(path.begin(), state);
    if (!optimizer || !std::ranges::equal(*optimizer, container)) {
      names = recorded_parameter_names(root, container);
      optimizer = container;
    }
    const auto name = names.find(state[1].text);
    if (name == names.end()) continue;
    state[1] = {formats::Key::Kind::text, name->second};
    saved.tensor.name = name_of_keys(path);
  }
}

}  // namespace

const formats::pickle::Value& value_at(const formats::pickle::Value& root, KeyPath keys) {
  const formats::pickle::Value* value = &root;
  for (const formats::Key& key : keys) {
    size_t position = 0;
    std::from_chars(key.text.data(), key.text.data() + key.text.size(), position);
    const bool is_listed = key.kind == formats::Key::Kind::position;
    const formats::pickle::Value& entry = is_listed ? value->item(position) : value->find(key.text);
    value = entry.is_none() ? &value->field(key.text) : &entry;
  }
  return *value;
}

std::string name_of_keys(KeyPath keys) {
  std::string name;
  for (const formats::Key& key : keys) name += (&key == keys.data() ? "" : ".") + key.text;
  return name;
}

size_t keys_below_sharded_tensor(const formats::Tensor& tensor) {
  const KeyPath path = tensor.path;
  if (path.size() > 1 && path.back().text == "_local_tensor") return 1;
  const bool is_shard = path.size() > 3 && path.back().text == "tensor" &&
                        path[path.size() - 2].kind == formats::Key::Kind::position &&
                        path[path.size() - 3].kind == formats::Key::Kind::position;
  return is_shard ? 3 : 0;
}

ShardOffsets recorded_shard_offsets(const TagFile& file) {
  if (file.layout->format != "safetensors") return {};
  const formats::SafetensorsMetadata metadata = formats::safetensors_metadata(*file.view);
  const auto text = metadata.find("DCP_SHARDING_INFO");
  if (text == metadata.end()) return {};
  try {
    const auto record = nlohmann::json::parse(text->second);
    ShardOffsets offsets;
    for (const auto& [name, entry] : record.items())
      entry.at("saved_offsets").get_to(offsets[name]);
    return offsets;
  } catch (const nlohmann::json::exception&) {
    fail(EINVAL, "the DCP_SHARDING_INFO of {} makes no sense", file.path);
  }
}

void require_all_tensors(const TagFile& file) {
  if (file.layout->problem.empty()) return;
  fail(ENOTSUP, "not all tensors of {} can be read: {}", file.path, file.layout->problem);
}

std::vector<SavedTensor> tensors_in(const SharedFile& file,
                                    const formats::pickle::Document& saved_object) {
  require_all_tensors(*file);
  require_stored_values(*file, saved_object);
  std::vector<SavedTensor> tensors;
  for (const formats::Tensor& stored : file->layout->tensors) {
    tensors.push_back({whole_tensor(file, stored), stored.path});
  }
  name_optimizer_state(saved_object.root(), tensors);
  name_as_state_dict(saved_object.root(), tensors);
  return tensors;
}

std::vector<SavedTensor> whole_tensors_in(const SharedFile& file) {
  const formats::Layout& layout = *file->layout;
  require_all_tensors(*file);
  for (const formats::Tensor& stored : layout.tensors) require_whole_tensor(*file, stored);
  for (const auto& [name, offsets] : recorded_shard_offsets(*file)) {
    if (std::ranges::count(offsets, 0U) == std::ssize(offsets)) continue;
    fail(ENOTSUP, "{} holds one rank's part of {}", file->path, formats::quoted_name(name));
  }
  if (layout.format.starts_with("torch")) {
    return tensors_in(file, formats::load_torch_object(*file->view));
  }
  // A module of Flax or Keras may well be called "model", so only an optimizer is a container.
  const bool has_module_keys =
      layout.format.starts_with("flax") || layout.format == "hdf5" || layout.format == "keras";
  std::vector<SavedTensor> tensors;
  for (const formats::Tensor& stored : layout.tensors) {
    tensors.push_back({whole_tensor(file, stored), stored.path});
    if (has_module_keys && !stored.name.starts_with("opt_state.") &&
        !stored.name.starts_with("optimizer")) {
      tensors.back().path.clear();
    }
  }
  return tensors;
}

}  // namespace ckptfs::checkpoint
