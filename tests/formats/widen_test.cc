#include "formats/floats.h"

#include <gtest/gtest.h>

#include <cmath>

#include "support/files.h"

namespace ckptfs::formats {
namespace {

float widened(DType type, uint16_t bits) {
  Bytes in(2);
  Bytes out(4);
  store(in.data(), bits);
  widen_to_f32(type, {in.data(), size_of(type)}, out);
  return load<float>(out.data());
}

// Checks every pattern below `first_special` against the textbook formula.
void expect_finite_values(DType type, int mantissa_bits, int bias, int first_special) {
  const int sign = 1 << (8 * size_of(type) - 1);
  for (int bits = 0; bits < first_special; ++bits) {
    const int exponent = bits >> mantissa_bits;
    const double fraction = std::ldexp(bits % (1 << mantissa_bits), -mantissa_bits);
    const double value =
        exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
    ASSERT_EQ(widened(type, bits), value) << bits;
    ASSERT_EQ(widened(type, bits | sign), -value) << bits;
  }
  EXPECT_TRUE(std::signbit(widened(type, sign)));
}

TEST(Widen, EveryFiniteValueIsExact) {
  expect_finite_values(DType::f16, 10, 15, 0x7c00);
  expect_finite_values(DType::bf16, 7, 127, 0x7f80);
  expect_finite_values(DType::f8_e4m3, 3, 7, 0x7f);
  expect_finite_values(DType::f8_e5m2, 2, 15, 0x7c);
}

TEST(Widen, InfinitiesAndNanPayloadsAreKept) {
  EXPECT_EQ(widened(DType::f16, 0xfc00), -INFINITY);
  EXPECT_EQ(widened(DType::f8_e5m2, 0x7c), INFINITY);
  EXPECT_EQ(widened(DType::f8_e4m3, 0x7e), 448);
  EXPECT_EQ(std::bit_cast<uint32_t>(widened(DType::f8_e4m3, 0xff)), 0xfff00000U);
  EXPECT_EQ(std::bit_cast<uint32_t>(widened(DType::f16, 0x7c01)), 0x7f802000U);
  EXPECT_EQ(std::bit_cast<uint32_t>(widened(DType::bf16, 0xff81)), 0xff810000U);
}

TEST(Widen, OtherTypesAreRefused) {
  EXPECT_EQ(test::errno_of([] { widened(DType::i16, 0); }), EINVAL);
}

}  // namespace
}  // namespace ckptfs::formats
