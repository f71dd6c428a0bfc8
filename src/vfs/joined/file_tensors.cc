#include "vfs/joined/file_tensors.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "formats/torch.h"

namespace ckptfs::joined {
namespace {

using KeyPath = std::span<const formats::Key>;
using NamesByNumber = std::map<std::string, std::string>;

void require_whole_tensor(const StoredFile& file, const formats::Tensor& tensor) {
  const KeyPath path = tensor.path;
  const bool is_local_shard = path.size() > 3 && path.back().text == "tensor" &&
                              path[path.size() - 2].kind == formats::Key::Kind::position &&
                              path[path.size() - 3].kind == formats::Key::Kind::position;
  if (is_local_shard || tensor.name.ends_with("._local_tensor")) {
    fail(ENOTSUP,
         "{} holds one rank's part of {}, which is not supported; save with "
         "torch.distributed.checkpoint",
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
void require_stored_values(const StoredFile& file, const formats::pickle::Document& saved_object) {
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
  const formats::pickle::Value* value = &root;
  for (const formats::Key& key : optimizer) {
    size_t position = 0;
    std::from_chars(key.text.data(), key.text.data() + key.text.size(), position);
    const bool is_listed = key.kind == formats::Key::Kind::position;
    value = is_listed ? &value->item(position) : &value->find(key.text);
  }
  NamesByNumber names;
  for (const formats::pickle::Value* group : value->find("param_groups").items()) {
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
    saved.tensor.name = path[0].text;
    for (const formats::Key& key : KeyPath(path).subspan(1)) saved.tensor.name += '.' + key.text;
  }
}

}  // namespace

std::vector<SavedTensor> whole_tensors_in(const SharedFile& file) {
  const formats::Layout& layout = *file->layout;
  if (!layout.problem.empty()) {
    fail(ENOTSUP, "not all tensors of {} can be read: {}", file->path, layout.problem);
  }
  std::vector<SavedTensor> tensors;
  for (const formats::Tensor& stored : layout.tensors) {
    require_whole_tensor(*file, stored);
    tensors.push_back({whole_tensor(file, stored), stored.path});
    // A Flax module may well be called "model", so only a train state's top key is a container.
    if (layout.format.starts_with("flax") && !stored.name.starts_with("opt_state.")) {
      tensors.back().path.clear();
    }
  }
  if (layout.format.starts_with("torch")) {
    const formats::pickle::Document saved_object = formats::load_torch_object(*file->view);
    require_stored_values(*file, saved_object);
    name_optimizer_state(saved_object.root(), tensors);
  }
  return tensors;
}

}  // namespace ckptfs::joined
