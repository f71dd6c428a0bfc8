#include "formats/npy_header.h"

#include "base/error.h"

namespace ckptfs::formats {
namespace {

char npy_kind(DType type) {
  if (is_float(type)) return 'f';
  if (type >= DType::i64 && type <= DType::i8) return 'i';
  return type == DType::boolean ? 'b' : 'u';
}

std::string python_tuple(std::span<const uint64_t> numbers) {
  std::string items;
  for (const uint64_t number : numbers)
    items += fmt::format("{}{}", items.empty() ? "" : ", ", number);
  return fmt::format("({}{})", items, numbers.size() == 1 ? "," : "");
}

}  // namespace

DType npy_type_for(DType type) {
  const bool lacking = type == DType::bf16 || type == DType::f8_e4m3 || type == DType::f8_e5m2;
  return lacking ? DType::f32 : type;
}

Bytes npy_header(DType type, std::span<const uint64_t> shape) {
  constexpr std::string_view kMagicAndVersion{"\x93NUMPY\x01\x00", 8};
  constexpr size_t kPrefixSize = kMagicAndVersion.size() + sizeof(uint16_t);
  constexpr size_t kAlignment = 64;
  if (npy_type_for(type) != type) fail(EINVAL, "NumPy has no type for {}", name_of(type));

  const std::string text = fmt::format(
      "{{'descr': '{}{}{}', 'fortran_order': False, 'shape': {}, }}",
      size_of(type) == 1 ? '|' : '<', npy_kind(type), size_of(type), python_tuple(shape));
  Bytes header(divide_up(kPrefixSize + text.size() + 1, kAlignment) * kAlignment, ' ');
  std::memcpy(header.data(), kMagicAndVersion.data(), kMagicAndVersion.size());
  store<uint16_t>(&header[kMagicAndVersion.size()], header.size() - kPrefixSize);
  std::memcpy(&header[kPrefixSize], text.data(), text.size());
  header.back() = '\n';
  return header;
}

}  // namespace ckptfs::formats
