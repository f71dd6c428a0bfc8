#include "formats/element_type.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "formats/saturating.h"

namespace ckptfs::formats {
namespace {

struct KnownType {
  std::string_view name;
  std::string_view storage;
  std::string_view code;
  DType coded_as;
  uint64_t width;
  std::string_view foreign;  // as safetensors names it, where it does
};

constexpr std::array<KnownType, 29> kKnownTypes{{
    {"float64", "Double", "f8", DType::f64, 8},
    {"float32", "Float", "f4", DType::f32, 4},
    {"float16", "Half", "f2", DType::f16, 2},
    {"bfloat16", "BFloat16", "", DType::bf16, 2},
    {"float8_e4m3fn", "", "", DType::f8_e4m3, 1},
    {"float8_e5m2", "", "", DType::f8_e5m2, 1},
    {"int64", "Long", "i8", DType::i64, 8},
    {"int32", "Int", "i4", DType::i32, 4},
    {"int16", "Short", "i2", DType::i16, 2},
    {"int8", "Char", "i1", DType::i8, 1},
    {"uint64", "", "u8", DType::u64, 8},
    {"uint32", "", "u4", DType::u32, 4},
    {"uint16", "", "u2", DType::u16, 2},
    {"uint8", "Byte", "u1", DType::u8, 1},
    {"uint8", "Untyped", "", DType::u8, 1},
    {"bool", "Bool", "b1", DType::boolean, 1},
    {"qint8", "QInt8", "", DType::i8, 1},
    {"quint8", "QUInt8", "", DType::u8, 1},
    {"qint32", "QInt32", "", DType::i32, 4},
    {"quint4x2", "QUInt4x2", "", DType::u8, 1, "quint4x2"},
    {"quint2x4", "QUInt2x4", "", DType::u8, 1, "quint2x4"},
    {"complex32", "", "", DType::f16, 4, "C32"},
    {"complex64", "ComplexFloat", "c8", DType::f32, 8, "C64"},
    {"complex128", "ComplexDouble", "c16", DType::f64, 16, "C128"},
    {"float8_e4m3fnuz", "", "", DType::u8, 1, "F8_E4M3FNUZ"},
    {"float8_e5m2fnuz", "", "", DType::u8, 1, "F8_E5M2FNUZ"},
    {"float8_e8m0fnu", "", "", DType::u8, 1, "F8_E8M0"},
    {"float4_e2m1fn_x2", "", "", DType::u8, 1, "F4"},
    {"bits16", "", "", DType::u16, 2, "bits16"},
}};

std::optional<ElementType> known_type(std::string_view KnownType::* column, std::string_view text) {
  const auto found = std::ranges::find(kKnownTypes, text, column);
  if (text.empty() || found == kKnownTypes.end()) return std::nullopt;
  return ElementType{found->coded_as, found->width, std::string(found->foreign)};
}

}  // namespace

std::optional<ElementType> element_type_named(std::string_view name) {
  return known_type(&KnownType::name, name.substr(name.rfind('.') + 1));
}

std::optional<ElementType> element_type_of_storage(std::string_view name) {
  constexpr std::string_view kSuffix = "Storage";
  if (!name.ends_with(kSuffix)) return std::nullopt;
  name.remove_suffix(kSuffix.size());
  return known_type(&KnownType::storage, name.substr(name.rfind('.') + 1));
}

std::optional<ElementType> element_type_of_code(std::string_view code) {
  if (auto known = known_type(&KnownType::code, code)) return known;
  // Strings, dates, raw records and long doubles have a width too. Objects do not.
  uint32_t count = 0;
  if (code.empty() || code[0] == 'O') return std::nullopt;
  std::from_chars(code.begin() + 1, code.end(), count);
  if (count == 0) return std::nullopt;
  return ElementType{DType::bytes, uint64_t{count} * (code[0] == 'U' ? 4 : 1), std::string(code)};
}

ElementType big_endian(ElementType type) {
  if (type.width == 1) return type;
  const std::string name =
      type.foreign.empty() ? std::string(name_of(type.coded_as)) : type.foreign;
  return {DType::bytes, type.width, "big-endian " + name};
}

void set_element_type(Tensor& tensor, const ElementType& type) {
  tensor.dtype = type.foreign.empty() ? type.coded_as : DType::bytes;
  tensor.foreign_type = type.foreign;
  if (type.foreign.empty()) return;
  const bool has_strides = !tensor.strides.empty();
  const bool has_gaps =
      has_strides && type.width > 1 && tensor.strides.back() != 1 && tensor.shape.back() > 1;
  for (uint64_t& stride : tensor.strides) stride = saturating_multiply(stride, type.width);
  if (tensor.shape.empty() || has_gaps) {
    tensor.shape.push_back(type.width);
    if (has_strides) tensor.strides.push_back(1);
  } else if (type.width > 1) {
    tensor.shape.back() = saturating_multiply(tensor.shape.back(), type.width);
    if (has_strides) tensor.strides.back() = 1;
  }
}

Region region_viewed_by(const Tensor& tensor, const ElementType& type, uint64_t offset,
                        uint64_t size) {
  Region region{tensor.name, type.coded_as, offset, size};
  if (tensor.shape.size() >= 2 && size != 0 && tensor.span() == size && is_row_major(tensor)) {
    region.row_elements = size / size_of(type.coded_as) / tensor.shape[0];
  }
  return region;
}

std::vector<uint64_t> column_major_strides(std::span<const uint64_t> shape) {
  std::vector<uint64_t> strides;
  uint64_t stride = 1;
  for (const uint64_t extent : shape) {
    strides.push_back(stride);
    stride = saturating_multiply(stride, extent);
  }
  return strides;
}

std::vector<uint64_t> row_major_strides(std::span<const uint64_t> shape) {
  std::vector<uint64_t> strides = column_major_strides(std::vector(shape.rbegin(), shape.rend()));
  std::ranges::reverse(strides);
  return strides;
}

}  // namespace ckptfs::formats
