#include "formats/floats.h"

#include <gtest/gtest.h>

#include <array>
#include <cmath>

namespace ckptfs::formats {
namespace {

double value_of_bits(DType type, uint32_t bits) {
  std::array<uint8_t, 4> stored{};
  store(stored.data(), bits);
  double value = 0;
  to_doubles(type, ByteView(stored).first(size_of(type)), {&value, 1});
  return value;
}

uint32_t bits_of_value(DType type, double value) {
  std::array<uint8_t, 4> stored{};
  from_doubles(type, {&value, 1}, MutableBytes(stored).first(size_of(type)));
  return load<uint32_t>(stored.data());
}

TEST(Doubles, EverySmallFloatRoundsToNearestEven) {
  for (const DType type : {DType::bf16, DType::f16, DType::f8_e4m3, DType::f8_e5m2}) {
    const uint32_t sign = 1U << (8 * size_of(type) - 1);
    for (uint32_t bits = 0; std::isfinite(value_of_bits(type, bits + 1)); ++bits) {
      const double value = value_of_bits(type, bits);
      const double middle = (value + value_of_bits(type, bits + 1)) / 2;
      ASSERT_EQ(bits_of_value(type, value), bits);
      ASSERT_EQ(bits_of_value(type, -value), bits | sign);
      ASSERT_EQ(bits_of_value(type, middle), bits + bits % 2);
      // These two would be ties if they went through f32.
      ASSERT_EQ(bits_of_value(type, std::nextafter(middle, 0)), bits);
      ASSERT_EQ(bits_of_value(type, std::nextafter(middle, INFINITY)), bits + 1);
    }
  }
}

TEST(Doubles, OverflowAndNanFollowTheType) {
  EXPECT_EQ(bits_of_value(DType::f16, 65519.9), 0x7bffU);
  EXPECT_EQ(bits_of_value(DType::f16, 65520), 0x7c00U);
  EXPECT_EQ(bits_of_value(DType::bf16, -1e300), 0xff80U);
  EXPECT_EQ(bits_of_value(DType::f8_e5m2, INFINITY), 0x7cU);
  EXPECT_EQ(bits_of_value(DType::f8_e4m3, 1000), 0x7fU);
  EXPECT_EQ(bits_of_value(DType::bf16, 1e-320), 0U);
  EXPECT_TRUE(std::isnan(value_of_bits(DType::f16, bits_of_value(DType::f16, NAN))));
}

}  // namespace
}  // namespace ckptfs::formats
