#include "formats/pickle/tensors.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "formats/pickle/walk.h"

namespace ckptfs::formats::pickle {
namespace {

// A pickled NumPy array.
struct Array {
  ElementType type;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;   // empty when row-major
  std::optional<Payload> payload;  // none when the values are not raw bytes, as in protocol 2
};

std::optional<ElementType> type_of_dtype(const Value& dtype) {
  if (dtype.name() != "numpy.dtype") return std::nullopt;
  const Value& code = dtype.arguments().item(0);
  // Types from other packages, such as ml_dtypes.bfloat16, are given by their class.
  auto type = code.kind() == Kind::global ? element_type_named(code.name())
                                          : element_type_of_code(code.text());
  if (type && dtype.state().item(1).text() == ">") return big_endian(*type);
  return type;
}

std::optional<Array> array_from(const Value& dtype, const Value& shape, bool is_fortran,
                                const Value& data) {
  auto type = type_of_dtype(dtype);
  auto extents = shape.counts(kMaxRank);
  if (!type || !extents || data.kind() == Kind::list) return std::nullopt;
  Array array{std::move(*type), std::move(*extents), {}, data.payload()};
  if (is_fortran) array.strides = column_major_strides(array.shape);
  return array;
}

std::optional<Array> transposed(const Array& stored, const Value& axes) {
  const auto order = axes.counts(kMaxRank);
  if (!order || order->size() != stored.shape.size()) return std::nullopt;
  const std::vector<uint64_t> strides = row_major_strides(stored.shape);
  Array array{.type = stored.type, .payload = stored.payload};
  for (const uint64_t axis : *order) {
    if (axis >= strides.size()) return std::nullopt;
    array.shape.push_back(stored.shape[axis]);
    array.strides.push_back(strides[axis]);
  }
  return array;
}

// Gives nothing for any other value, an array of Python objects included.
std::optional<Array> array_of(const Value& value) {
  const std::string_view name = value.name();
  if (!name.starts_with("numpy.")) return std::nullopt;
  if (name.ends_with(".multiarray._reconstruct")) {
    const Value& state = value.state();  // version, shape, dtype, is_fortran, data
    return array_from(state.item(2), state.item(1), state.item(3).integer() == 1, state.item(4));
  }
  if (!name.ends_with(".numeric._frombuffer")) return std::nullopt;
  const Value& given = value.arguments();  // data, dtype, shape, order, axes
  const std::string_view order = given.item(3).text();
  auto array = array_from(given.item(1), given.item(2), order == "F", given.item(0));
  return array && order == "K" ? transposed(*array, given.item(4)) : array;
}

// Paddle saves a tensor in a nested dict as tuple((name, array)).
bool is_named_array(const Value& value) {
  return value.name() == "builtins.tuple" && value.items().size() == 2 &&
         value.item(0).kind() == Kind::text && value.item(1).name().starts_with("numpy.");
}

// The array inside any of Paddle's wrappers, or `value` itself.
const Value& unwrap_paddle(const Value& value) {
  if (is_named_array(value)) return value.item(1);
  const Value& given = value.arguments();
  if (value.name().ends_with("._reconstruct_dense_tensor_data")) return given.item(0);
  if (value.name() == "builtins.eval" && given.item(1).entries().size() == 2)
    return given.item(1).find("data");
  return value;
}

// Whether torch would negate or conjugate the stored values as it reads them.
bool has_math_bits(const Value& metadata) {
  return metadata.entries().size() <= Value::kMaxFields &&
         (metadata.find("neg").integer() == 1 || metadata.find("conj").integer() == 1);
}

class TensorFinder {
 public:
  TensorFinder(const TensorSearch& search, Findings& findings)
      : search_(search), findings_(findings) {}

  bool offer(Walk& walk, const Value& value) {
    if (value.kind() == Kind::persistent) return add_whole_storage(walk, value);
    if (const auto array = array_of(search_.is_paddle ? unwrap_paddle(value) : value)) {
      add_array(walk, *array);
      return true;
    }
    if (value.name() != "torch._tensor._rebuild_from_type_v2" &&
        value.name() != "torch._tensor._rebuild_from_type") {
      return rebuild(walk, value.name(), value.arguments());
    }
    const Value& given = value.arguments();  // function, subclass, its arguments, attributes
    if (!rebuild(walk, given.item(0).name(), given.item(2))) walk.visit(given.item(2));
    walk.visit_state(given.item(3));
    return true;
  }

  uint64_t finish(const Document& document) && {
    // Names and other values of no account take some room for each tensor.
    const uint64_t explained = array_bytes_ + tensors_ * 4 * kKiB;
    const uint64_t size = document.end() - document.begin();
    if (size > explained + kLargeData) {
      findings_.note_problem(
          fmt::format("{} of its pickle is not raw tensor data", format_size(size - array_bytes_)));
    }
    for (Region& region : regions_) findings_.add(std::move(region));
    return storage_bytes_;
  }

 private:
  bool rebuild(Walk& walk, std::string_view function, const Value& given) {
    constexpr std::string_view kPrefix = "torch._utils._rebuild_";
    if (!function.starts_with(kPrefix)) return false;
    function.remove_prefix(kPrefix.size());
    if (function == "tensor" || function == "tensor_v2") {
      add_view(walk, given, nullptr, given.item(6));
    } else if (function == "tensor_v3") {
      add_view(walk, given, &given.item(6), given.item(7));
    } else if (function == "qtensor") {
      add_view(walk, given, nullptr, Value());
      walk.visit("scales", given.item(4).item(1));
      walk.visit("zero_points", given.item(4).item(2));
    } else if (function.starts_with("parameter") || function.starts_with("device_tensor_from")) {
      walk.visit(given.item(0));
      if (function == "parameter_with_state") walk.visit_state(given.item(3));
    } else if (function == "sparse_tensor") {
      visit_sparse(walk, given.item(1));
    } else {
      return false;
    }
    return true;
  }

  static void visit_sparse(Walk& walk, const Value& parts) {
    const bool is_coo = parts.item(2).name() == "torch.Size";
    if (!is_coo) walk.visit("compressed_indices", parts.item(0));
    walk.visit("indices", parts.item(is_coo ? 0 : 1));
    walk.visit("values", parts.item(is_coo ? 1 : 2));
  }

  // `given` starts with a storage, an offset, a shape and strides.
  void add_view(Walk& walk, const Value& given, const Value* dtype, const Value& metadata) {
    Tensor tensor = tensor_at(walk);
    const auto storage = storage_reference(given.item(0));
    const auto first = given.item(1).count();
    auto shape = given.item(2).counts(kMaxRank);
    auto strides = given.item(3).counts(kMaxRank);
    if (!storage) return note(tensor, "has no storage of a known type beside the pickle");
    if (!first || !shape || !strides || shape->size() != strides->size()) {
      return note(tensor, "has a shape or strides that make no sense");
    }
    auto type = dtype != nullptr ? element_type_named(dtype->name()) : storage->type;
    if (!type) return note(tensor, "is of the unknown type " + quoted_name(dtype->name()));
    if (has_math_bits(metadata)) type->foreign = "negated or conjugated";
    tensor.shape = std::move(*shape);
    tensor.strides = std::move(*strides);
    add_stored(walk, std::move(tensor), *storage, *type, *first);
  }

  bool add_whole_storage(Walk& walk, const Value& value) {
    const auto storage = storage_reference(value);
    if (!storage) return false;
    Tensor tensor = tensor_at(walk);
    tensor.shape = {storage->elements};
    add_stored(walk, std::move(tensor), *storage, storage->type, 0);
    return true;
  }

  void add_stored(Walk& walk, Tensor tensor, const StorageReference& storage, ElementType type,
                  uint64_t first) {
    const auto place = search_.locate ? search_.locate(storage.key) : std::nullopt;
    if (!place) return note(tensor, "has a storage that is missing or compressed");
    if (search_.is_big_endian) type = big_endian(type);
    // Several of these elements share a byte, so the shape does not describe the bytes.
    if (type.foreign.starts_with("quint")) {
      tensor.shape = {place->size};
      tensor.strides.clear();
      first = 0;
    }
    const uint64_t skipped = saturating_multiply(saturating_add(storage.first, first), type.width);
    if (add(walk, std::move(tensor), type, *place, skipped)) storage_bytes_ += place->size;
  }

  void add_array(Walk& walk, const Array& array) {
    Tensor tensor = tensor_at(walk);
    tensor.shape = array.shape;
    tensor.strides = array.strides;
    if (!array.payload) {
      // Many a torch file has a small array, such as the state of a random generator.
      const bool is_large = saturating_multiply(tensor.elements(), array.type.width) >= kLargeData;
      if (is_large || (!search_.locate && tensor.elements() != 0)) {
        note(tensor, "is not raw bytes, as happens below pickle protocol 3; save with protocol 4");
      }
      return;
    }
    ElementType type = array.type;
    if (search_.is_paddle && type.coded_as == DType::u16) type.coded_as = DType::bf16;
    if (add(walk, std::move(tensor), type, *array.payload, 0)) array_bytes_ += array.payload->size;
  }

  // Returns whether this is the first tensor in `place`.
  bool add(Walk& walk, Tensor tensor, const ElementType& type, Payload place, uint64_t skipped) {
    set_element_type(tensor, type);
    if (tensor.elements() == 0) skipped = 0;
    if (saturating_add(skipped, tensor.span()) > place.size) {
      note(tensor, "reaches outside its storage");
      return false;
    }
    tensor.offset = place.offset + skipped;
    if (type.coded_as == DType::bytes && (search_.is_big_endian || place.size >= kLargeData)) {
      note(tensor, fmt::format("is of type {}, which is kept as bytes", quoted_name(type.foreign)));
    }
    return findings_.add(tensor) && place.size != 0 && claim(walk, tensor, type, place);
  }

  // A region is described by the first tensor that covers it, or else by the first in it.
  bool claim(const Walk& walk, const Tensor& tensor, const ElementType& type, Payload place) {
    const bool covers = tensor.span() == place.size;
    const auto [entry, is_first] =
        claims_.try_emplace(place.offset, Claim{regions_.size(), covers});
    if (is_first) regions_.emplace_back();
    if (is_first || (covers && !entry->second.is_covered)) {
      Region& region = regions_[entry->second.region];
      region = region_viewed_by(tensor, type, place.offset, place.size);
      region.name = search_.prefix.empty() ? walk.stable_name() : tensor.name;
      entry->second.is_covered = covers;
    }
    return is_first;
  }

  Tensor tensor_at(Walk& walk) {
    ++tensors_;
    Tensor tensor = walk.tensor_here();
    if (search_.prefix.empty()) return tensor;
    if (walk.is_at_root()) return {.name = search_.prefix};
    if (tensor.path.empty()) tensor.path.push_back({Key::Kind::text, tensor.name});
    tensor.path.insert(tensor.path.begin(), {Key::Kind::text, search_.prefix});
    tensor.name = search_.prefix + '.' + tensor.name;
    return tensor;
  }

  void note(const Tensor& tensor, std::string_view what) {
    findings_.note_problem(fmt::format("{} {}", quoted_name(tensor.name), what));
  }

  struct Claim {
    size_t region;
    bool is_covered;
  };

  const TensorSearch& search_;
  Findings& findings_;
  std::vector<Region> regions_;
  std::unordered_map<uint64_t, Claim> claims_;  // by offset
  uint64_t tensors_ = 0;
  uint64_t array_bytes_ = 0;
  uint64_t storage_bytes_ = 0;
};

}  // namespace

std::optional<StorageReference> storage_reference(const Value& value) {
  const Value& id = value.item(0);  // "storage", class, key, device, elements, view
  if (value.kind() != Kind::persistent || id.item(0).text() != "storage") return std::nullopt;
  auto type = element_type_of_storage(id.item(1).name());
  const Value& view = id.item(5);  // key, first, elements
  const auto elements = (view.is_none() ? id.item(4) : view.item(2)).count();
  if (!type || !elements) return std::nullopt;
  return StorageReference{id.item(2).text(), std::move(*type), view.item(1).count().value_or(0),
                          *elements};
}

bool is_from_paddle(const Document& document) {
  return std::ranges::any_of(document.values(), [](const Value& value) {
    return value.text() == "StructuredToParameterName@@" || value.name().starts_with("paddle.") ||
           &unwrap_paddle(value) != &value;
  });
}

uint64_t find_tensors(const Document& document, const TensorSearch& search, Budget& budget,
                      Findings& findings) {
  TensorFinder finder(search, findings);
  Walk walk(document, budget, findings,
            [&](Walk& at, const Value& value) { return finder.offer(at, value); });
  walk.visit(document.root());
  return std::move(finder).finish(document);
}

}  // namespace ckptfs::formats::pickle
