#include "formats/doubles.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "formats/small_float.h"
#include "formats/widen.h"

namespace ckptfs::formats {
namespace {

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

}  // namespace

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

}  // namespace ckptfs::formats
