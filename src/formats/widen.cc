#include "formats/widen.h"

#include <array>

#include "base/error.h"
#include "formats/small_float.h"

namespace ckptfs::formats {
namespace {

constexpr uint32_t f32_bits_of(uint32_t bits, SmallFloat format) {
  const uint32_t top_exponent = (1U << format.exponent_bits) - 1;
  const uint32_t top_mantissa = (1U << format.mantissa_bits) - 1;
  const uint32_t bias = top_exponent / 2;
  const uint32_t sign = bits >> (format.exponent_bits + format.mantissa_bits) << 31;
  const uint32_t exponent = (bits >> format.mantissa_bits) & top_exponent;
  const uint32_t mantissa = bits & top_mantissa;
  if (exponent == 0) {
    const auto unit = std::bit_cast<float>((128 - bias - format.mantissa_bits) << 23);
    return sign | std::bit_cast<uint32_t>(static_cast<float>(mantissa) * unit);
  }
  const bool special =
      exponent == top_exponent && (format.has_infinity || mantissa == top_mantissa);
  return sign | (special ? 255 : exponent + 127 - bias) << 23 |
         mantissa << (23 - format.mantissa_bits);
}

constexpr std::array<uint32_t, 256> fp8_table(SmallFloat format) {
  std::array<uint32_t, 256> table{};
  for (uint32_t bits = 0; bits < table.size(); ++bits) table[bits] = f32_bits_of(bits, format);
  return table;
}

constexpr auto kE4M3Table = fp8_table(kE4M3);
constexpr auto kE5M2Table = fp8_table(kE5M2);

template <typename Narrow, typename Convert>
void widen_each(ByteView values, MutableBytes out, Convert convert) {
  for (size_t i = 0; i < values.size() / sizeof(Narrow); ++i) {
    store<uint32_t>(&out[i * sizeof(float)], convert(load<Narrow>(&values[i * sizeof(Narrow)])));
  }
}

}  // namespace

void widen_to_f32(DType type, ByteView values, MutableBytes out) {
  switch (type) {
    case DType::bf16:
      return widen_each<uint16_t>(values, out, [](uint32_t bits) { return bits << 16; });
    case DType::f16:
      return widen_each<uint16_t>(values, out,
                                  [](uint32_t bits) { return f32_bits_of(bits, kHalf); });
    case DType::f8_e4m3:
      return widen_each<uint8_t>(values, out, [](uint8_t bits) { return kE4M3Table[bits]; });
    case DType::f8_e5m2:
      return widen_each<uint8_t>(values, out, [](uint8_t bits) { return kE5M2Table[bits]; });
    default:
      fail(EINVAL, "{} is not a float type narrower than f32", name_of(type));
  }
}

}  // namespace ckptfs::formats
