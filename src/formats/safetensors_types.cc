#include "formats/safetensors_types.h"

#include <algorithm>
#include <array>

#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, kDTypeCount> kSafetensorsNames{
    "U8",  "F64", "F32", "F16", "BF16", "F8_E4M3", "F8_E5M2", "I64",
    "I32", "I16", "I8",  "U64", "U32",  "U16",     "U8",      "BOOL"};

// The width of a type that safetensors has and ckptfs lacks, or 0.
uint64_t foreign_bits(std::string_view name) {
  if (name == "C64") return 64;
  if (name.starts_with("F8_")) return 8;
  if (name.starts_with("F6_")) return 6;
  return name == "F4" ? 4 : 0;
}

std::vector<uint64_t> shape_in_bytes(SafetensorsType type, uint64_t size) {
  if (type.shape.empty()) return {size};
  uint64_t rows = 1;
  for (size_t axis = 0; axis + 1 < type.shape.size(); ++axis) {
    rows = saturating_multiply(rows, type.shape[axis]);
  }
  if (rows == 0) {
    type.shape.back() = saturating_multiply(type.shape.back(), foreign_bits(type.dtype)) / 8;
  } else if (size % rows == 0) {
    type.shape.back() = size / rows;
  } else {
    return {size};
  }
  return std::move(type.shape);
}

}  // namespace

void set_safetensors_type(Tensor& tensor, SafetensorsType type, uint64_t size) {
  const auto known = std::find(kSafetensorsNames.begin() + 1, kSafetensorsNames.end(), type.dtype);
  if (known != kSafetensorsNames.end()) {
    tensor.dtype = dtype_from_number(known - kSafetensorsNames.begin());
    tensor.shape = std::move(type.shape);
  } else {
    tensor.dtype = DType::bytes;
    tensor.foreign_type = type.dtype;
    tensor.shape = shape_in_bytes(std::move(type), size);
  }
}

SafetensorsType safetensors_type_of(const Tensor& tensor) {
  SafetensorsType type{std::string(kSafetensorsNames[static_cast<size_t>(tensor.dtype)]),
                       tensor.shape};
  const uint64_t bits = foreign_bits(tensor.foreign_type);
  if (bits != 0 && !type.shape.empty() && type.shape.back() * 8 % bits == 0) {
    type.dtype = tensor.foreign_type;
    type.shape.back() = type.shape.back() * 8 / bits;
  }
  return type;
}

}  // namespace ckptfs::formats
