#include "formats/shard_metadata.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "formats/pickle/load.h"

namespace ckptfs::formats {
namespace {

// Values can be shared, so all that is copied out of them is paid for, at a step for 8 bytes.
class MetadataReader {
  using Value = pickle::Value;

 public:
  ShardMetadata read(const Value& root) && {
    const bool is_paddle = root.name().starts_with("paddle.");
    if (!root.name().ends_with(".metadata.Metadata") ||
        (!is_paddle && !root.name().starts_with("torch."))) {
      fail(EINVAL, "it is not the metadata of a torch or Paddle distributed checkpoint");
    }
    if (is_paddle) metadata_.writer = ShardMetadata::Writer::paddle;
    const pickle::Values tensors = entries(root, "state_dict_metadata");
    for (size_t i = 0; i < tensors.size(); i += 2) {
      is_paddle ? add_paddle_tensor(*tensors[i], *tensors[i + 1])
                : add_torch_tensor(*tensors[i], *tensors[i + 1]);
    }
    const pickle::Values items = entries(root, is_paddle ? "storage_metadata" : "storage_data");
    for (size_t i = 0; i < items.size(); i += 2) {
      add_item(is_paddle ? paddle_item(*items[i], *items[i + 1])
                         : torch_item(*items[i], *items[i + 1]));
    }
    add_paths(root.field(is_paddle ? "flat_mapping" : "planner_data").entries());
    return std::move(metadata_);
  }

 private:
  void add_torch_tensor(const Value& name, const Value& value) {
    if (value.name().ends_with(".BytesStorageMetadata")) return;
    ShardedTensor& tensor = add_tensor(name);
    tensor.shape = numbers(value, "size");
    // The properties' state was a dict before it became a tuple.
    const Value& properties = field(value, "properties");
    const Value& dtype = properties.state().kind() == pickle::Kind::tuple
                             ? properties.state().item(0)
                             : field(properties, "dtype");
    tensor.type = element_type_named(dtype.name());
    for (const Value* chunk : field(value, "chunks").items()) {
      add_chunk(tensor, {numbers(*chunk, "offsets"), numbers(*chunk, "sizes")});
    }
  }

  void add_paddle_tensor(const Value& name, const Value& chunks) {
    ShardedTensor& tensor = add_tensor(name);
    const Value& first = chunks.item(0);
    const bool has_shape = !field(first, "global_shape").is_none();
    tensor.shape = numbers(first, has_shape ? "global_shape" : "local_shape");
    tensor.type = element_type_named(field(first, "dtype").text());
    for (const Value* value : chunks.items()) {
      const ShardChunk& chunk = add_chunk(tensor, paddle_chunk(*value));
      for (size_t axis = 0; !has_shape && axis < tensor.shape.size(); ++axis) {
        tensor.shape[axis] = std::max(tensor.shape[axis], chunk.offsets[axis] + chunk.shape[axis]);
      }
    }
  }

  ShardChunk paddle_chunk(const Value& value) {
    ShardChunk chunk{numbers(value, "global_offset"), numbers_if_any(value, "local_shape"),
                     field(value, "is_flattened").integer() == 1,
                     numbers_if_any(value, "flattened_range")};
    if (!chunk.flattened_range.empty() && chunk.flattened_range.size() != 2) bad("flattened_range");
    return chunk;
  }

  ShardItem torch_item(const Value& index, const Value& place) {
    return {.name = text(field(index, "fqn"), "fqn"),
            .chunk = {numbers_if_any(index, "offset")},
            .file = text(field(place, "relative_path"), "relative_path"),
            .offset = count(place, "offset"),
            .length = count(place, "length"),
            .is_transformed = !field(place, "transform_descriptors").items().empty()};
  }

  ShardItem paddle_item(const Value& index, const Value& file) {
    return {.name = text(field(index, "tensor_key"), "tensor_key"),
            .chunk = paddle_chunk(index),
            .file = text(file, "file name"),
            .replica = field(index, "replica_id").count().value_or(0)};
  }

  ShardedTensor& add_tensor(const Value& name) {
    pay(sizeof(ShardedTensor));
    metadata_.tensors.push_back({.name = text(name, "tensor name")});
    return metadata_.tensors.back();
  }

  const ShardChunk& add_chunk(ShardedTensor& tensor, ShardChunk chunk) {
    if (chunk.offsets.size() != tensor.shape.size() || chunk.shape.size() != tensor.shape.size()) {
      fail_damaged("a chunk of {} has the wrong number of dimensions", quoted_name(tensor.name));
    }
    pay(sizeof(ShardChunk));
    return tensor.chunks.emplace_back(std::move(chunk));
  }

  void add_item(ShardItem item) {
    const std::vector<std::string_view> parts = split(item.file, '/');
    if (parts.empty() || item.file[0] == '/' || item.file.find('\0') != std::string::npos ||
        std::ranges::count(parts, "..") != 0) {
      fail_damaged("it names the file {}, which is not inside its folder", quoted_name(item.file));
    }
    pay(sizeof(ShardItem));
    uint64_t& size = metadata_.files[item.file];
    size = std::max(size, item.offset + item.length);
    metadata_.items.push_back(std::move(item));
  }

  void add_paths(pickle::Values mapping) {
    std::unordered_map<std::string, const Value*> paths;
    for (size_t i = 0; i < mapping.size(); i += 2) {
      if (mapping[i]->kind() == pickle::Kind::text)
        paths[text(*mapping[i], "key")] = mapping[i + 1];
    }
    for (ShardedTensor& tensor : metadata_.tensors) {
      const auto path = paths.find(tensor.name);
      if (path == paths.end()) continue;
      for (const Value* key : path->second->items()) {
        pay(sizeof(Key));
        const auto position = key->integer();
        tensor.path.push_back(position ? Key{Key::Kind::position, std::to_string(*position)}
                                       : Key{Key::Kind::text, text(*key, "key")});
      }
    }
  }

  const Value& field(const Value& object, std::string_view name) {
    budget_.spend(1 + object.state().entries().size() / 16);
    return object.field(name);
  }

  pickle::Values entries(const Value& object, std::string_view name) {
    const Value& dict = field(object, name);
    if (dict.kind() != pickle::Kind::dict && dict.entries().empty()) bad(name);
    return dict.entries();
  }

  std::string text(const Value& value, std::string_view what) {
    if (value.kind() != pickle::Kind::text) bad(what);
    pay(value.text().size());
    return std::string(value.text());
  }

  uint64_t count(const Value& object, std::string_view name) {
    const auto number = field(object, name).count();
    if (!number) bad(name);
    return *number;
  }

  std::vector<uint64_t> numbers(const Value& object, std::string_view name) {
    auto list = field(object, name).counts(kMaxRank);
    if (!list) bad(name);
    pay(list->size() * sizeof(uint64_t));
    return std::move(*list);
  }

  std::vector<uint64_t> numbers_if_any(const Value& object, std::string_view name) {
    return field(object, name).is_none() ? std::vector<uint64_t>() : numbers(object, name);
  }

  void pay(uint64_t bytes) { budget_.spend(1 + bytes / 8); }

  [[noreturn]] static void bad(std::string_view what) { fail_damaged("it lacks a valid {}", what); }

  Budget budget_;
  ShardMetadata metadata_;
};

bool is_chunk_of(const Tensor& tensor, const ShardItem& item, const ShardedTensor& whole) {
  const auto chunk = std::ranges::find_if(whole.chunks, [&](const ShardChunk& candidate) {
    if (candidate.offsets != item.chunk.offsets) return false;
    Tensor expected{.shape = candidate.shape};
    set_element_type(expected, whole.type.value_or(ElementType()));
    return expected.shape == tensor.shape && expected.dtype == tensor.dtype;
  });
  return chunk != whole.chunks.end();
}

}  // namespace

ShardMetadata read_shard_metadata(const ByteSource& file) {
  const pickle::Document document = pickle::load(file);
  return MetadataReader().read(document.root());
}

void name_dcp_tensors(Layout& layout, std::string_view file_name, const ShardMetadata& metadata) {
  std::map<uint64_t, const ShardItem*> items_by_end;
  for (const ShardItem& item : metadata.items) {
    if (item.file == file_name) items_by_end[item.offset + item.length] = &item;
  }
  std::unordered_map<std::string_view, const ShardedTensor*> wholes;
  for (const ShardedTensor& whole : metadata.tensors) wholes[whole.name] = &whole;
  Budget budget;
  for (Tensor& tensor : layout.tensors) {
    const auto next = items_by_end.upper_bound(tensor.offset);
    if (next == items_by_end.end() || next->second->offset > tensor.offset) continue;
    const ShardItem& item = *next->second;
    budget.spend(item.name.size());
    const auto whole = wholes.find(item.name);
    if (whole == wholes.end()) continue;
    budget.spend(whole->second->chunks.size() / 16 + whole->second->path.size());
    if (!is_chunk_of(tensor, item, *whole->second)) continue;
    tensor.name = item.name;
    tensor.path = whole->second->path;
    for (const Key& key : tensor.path) budget.spend_on_text(key.text.size());
  }
}

}  // namespace ckptfs::formats
