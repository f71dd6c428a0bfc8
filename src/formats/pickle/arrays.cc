#include "formats/pickle/arrays.h"

namespace ckptfs::formats::pickle {
namespace {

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

}  // namespace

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

}  // namespace ckptfs::formats::pickle
