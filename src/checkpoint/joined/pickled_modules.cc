#include "checkpoint/joined/pickled_modules.h"

#include <algorithm>
#include <set>

namespace ckptfs::checkpoint {
namespace {

using formats::Key;
using formats::pickle::Value;

bool is_module_table(const Key& key) {
  return key.text == "_modules" || key.text == "_parameters" || key.text == "_buffers";
}

std::vector<std::string> texts_of(std::span<const Key> keys) {
  std::vector<std::string> texts;
  for (const Key& key : keys) texts.push_back(key.text);
  return texts;
}

// `inside` leads from the outermost module to a tensor. Returns "" if no state dict has that.
std::string state_dict_name(const Value& root, std::span<const Key> path,
                            std::span<const Key> inside) {
  std::string name;
  for (; inside.size() > 2 && inside[0].text == "_modules"; inside = inside.subspan(2)) {
    name += inside[1].text + '.';
  }
  if (inside.size() < 2 || !is_module_table(inside[0])) return "";
  if (inside[0].text == "_buffers") {
    const Value& module = value_at(root, path.first(path.size() - inside.size()));
    for (const Value* other : module.field("_non_persistent_buffers_set").items()) {
      if (other->text() == inside[1].text) return "";
    }
  }
  name += inside[1].text;
  for (const Key& key : inside.subspan(2)) name += '.' + key.text;
  return name;
}

}  // namespace

void name_as_state_dict(const Value& root, std::vector<SavedTensor>& tensors) {
  std::set<std::vector<std::string>> modules;  // the keys that lead to each
  for (const SavedTensor& saved : tensors) {
    const auto table = std::ranges::find_if(saved.path, is_module_table);
    if (table != saved.path.end()) modules.insert(texts_of({saved.path.begin(), table}));
  }
  if (modules.empty()) return;
  std::vector<SavedTensor> kept;
  for (SavedTensor& saved : tensors) {
    const std::span<const Key> path = saved.path;
    size_t depth = 0;
    while (depth < path.size() && !modules.contains(texts_of(path.first(depth)))) ++depth;
    if (modules.contains(texts_of(path.first(depth)))) {
      const std::string name = state_dict_name(root, path, path.subspan(depth));
      if (name.empty()) continue;
      // As one key, so that a submodule called "model" is not taken for a container.
      saved.path.resize(depth);
      saved.path.push_back({Key::Kind::text, name});
      saved.tensor.name = name_of_keys(saved.path);
    }
    kept.push_back(std::move(saved));
  }
  tensors = std::move(kept);
}

}  // namespace ckptfs::checkpoint
