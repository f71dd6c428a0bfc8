#include "formats/floats.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace ckptfs::formats {
namespace {

// The bit fields of a float type narrower than f32.
struct SmallFloat {
  int exponent_bits;
  int mantissa_bits;
  // Without infinities, the top exponent holds numbers, and only an all-ones mantissa is NaN.
  bool has_infinity;
};

constexpr SmallFloat kHalf{5, 10, true};
constexpr SmallFloat kBrainFloat{8, 7, true};
constexpr SmallFloat kE4M3{4, 3, false};
constexpr SmallFloat kE5M2{5, 2, true};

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

template <typename Stored>
void load_each(ByteView values, std::span<double> out) {
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = static_cast<double>(load<Stored>(&values[i * sizeof(Stored)]));
  }
}

void load_small_floats(DType type, ByteView values, std::span<double> out) {
  constexpr size_t kStrip = 2048;
  std::array<uint8_t, kStrip * sizeof(float)> wide{};
  const size_t width = size_of(type);
  for (size_t done = 0; done < out.size(); done += kStrip) {
    const size_t count = std::min(kStrip, out.size() - done);
    widen_to_f32(type, values.subspan(done * width, count * width), wide);
    load_each<float>(wide, out.subspan(done, count));
  }
}

constexpr uint64_t rounded_bits(double value, SmallFloat format) {
  constexpr int kFraction = 52;
  constexpr int64_t kBias = 1023;
  constexpr uint64_t kOne = uint64_t{1} << kFraction;
  const auto bits = std::bit_cast<uint64_t>(value);
  const int width = format.exponent_bits + format.mantissa_bits;
  const uint64_t sign = bits >> 63 << width;
  const uint64_t all_ones = (uint64_t{1} << width) - 1;
  const uint64_t magnitude = bits << 1 >> 1;
  if (magnitude > uint64_t{0x7ff} << kFraction) return sign | all_ones;

  const int64_t exponent = static_cast<int64_t>(magnitude >> kFraction) - kBias +
                           (int64_t{1} << (format.exponent_bits - 1)) - 1;
  const int64_t dropped = kFraction - format.mantissa_bits + std::max<int64_t>(0, 1 - exponent);
  if (dropped > kFraction + 1) return sign;
  const uint64_t significand = kOne | (magnitude & (kOne - 1));
  const uint64_t half_less_one = (uint64_t{1} << (dropped - 1)) - 1;
  const uint64_t kept = (significand + half_less_one + (significand >> dropped & 1)) >> dropped;
  // The leading one, and any carry, add themselves to the exponent.
  const uint64_t result = (std::max<int64_t>(0, exponent - 1) << format.mantissa_bits) + kept;
  const uint64_t overflow =
      format.has_infinity ? all_ones >> format.mantissa_bits << format.mantissa_bits : all_ones;
  return sign | std::min(result, overflow);
}

template <typename Stored, typename Round>
void store_each(std::span<const double> values, MutableBytes out, Round round) {
  for (size_t i = 0; i < values.size(); ++i) {
    store(&out[i * sizeof(Stored)], static_cast<Stored>(round(values[i])));
  }
}

template <typename Stored, SmallFloat format>
void store_small_floats(std::span<const double> values, MutableBytes out) {
  store_each<Stored>(values, out, [](double value) { return rounded_bits(value, format); });
}

// The commonest conversion, several times as fast as by way of doubles and with the same result.
void round_f32_to_bf16(ByteView values, MutableBytes out) {
  for (size_t i = 0; i < out.size() / sizeof(uint16_t); ++i) {
    const auto bits = load<uint32_t>(&values[i * sizeof(float)]);
    const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;
    const uint32_t rounded = is_nan ? bits | 0x7fff0000U : bits + 0x7fffU + (bits >> 16 & 1);
    store(&out[i * sizeof(uint16_t)], static_cast<uint16_t>(rounded >> 16));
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

void to_doubles(DType type, ByteView values, std::span<double> out) {
  switch (type) {
    case DType::f64:
      return load_each<double>(values, out);
    case DType::f32:
      return load_each<float>(values, out);
    case DType::i64:
      return load_each<int64_t>(values, out);
    case DType::i32:
      return load_each<int32_t>(values, out);
    case DType::i16:
      return load_each<int16_t>(values, out);
    case DType::i8:
      return load_each<int8_t>(values, out);
    case DType::u64:
      return load_each<uint64_t>(values, out);
    case DType::u32:
      return load_each<uint32_t>(values, out);
    case DType::u16:
      return load_each<uint16_t>(values, out);
    case DType::u8:
    case DType::boolean:
      return load_each<uint8_t>(values, out);
    case DType::bytes:
      fail(EINVAL, "bytes of an unknown type have no values");
    default:
      return load_small_floats(type, values, out);
  }
}

void from_doubles(DType type, std::span<const double> values, MutableBytes out) {
  switch (type) {
    case DType::f64:
      return store_each<double>(values, out, [](double value) { return value; });
    case DType::f32:
      return store_each<float>(values, out, [](double value) { return value; });
    case DType::f16:
      return store_small_floats<uint16_t, kHalf>(values, out);
    case DType::bf16:
      return store_small_floats<uint16_t, kBrainFloat>(values, out);
    case DType::f8_e4m3:
      return store_small_floats<uint8_t, kE4M3>(values, out);
    case DType::f8_e5m2:
      return store_small_floats<uint8_t, kE5M2>(values, out);
    default:
      fail(EINVAL, "{} is not a float type", name_of(type));
  }
}

void convert_floats(DType from, ByteView values, DType to, MutableBytes out) {
  if (to == DType::f32 && from != DType::f64) return widen_to_f32(from, values, out);
  if (to == DType::bf16 && from == DType::f32) return round_f32_to_bf16(values, out);
  std::array<double, 1024> strip{};
  const size_t count = values.size() / size_of(from);
  for (size_t done = 0; done < count; done += strip.size()) {
    const std::span part(strip.data(), std::min(strip.size(), count - done));
    to_doubles(from, values.subspan(done * size_of(from), part.size() * size_of(from)), part);
    from_doubles(to, part, out.subspan(done * size_of(to), part.size() * size_of(to)));
  }
}

}  // namespace ckptfs::formats
