#include <cmath>
#include <map>

#include "codec/checks.h"
#include "codec/delta.h"
#include "codec/element.h"
#include "support/files.h"

namespace ckptfs::codec {
namespace {

template <typename Key>
double entropy_bytes(size_t count, Key key_at) {
  std::map<uint64_t, double> counts;
  for (size_t i = 0; i < count; ++i) ++counts[key_at(i)];
  double bits = 0;
  for (const auto& [key, seen] : counts)
    bits += seen * std::log2(static_cast<double>(count) / seen);
  return bits / 8;
}

// What an ideal coder needs for bf16 differences, given the base's exponent and free tables.
double ideal_delta_bytes(const test::Pair& pair) {
  const Element bf16 = element_of(DType::bf16);
  const size_t count = bf16.count(pair.base);
  const auto exponent = [&](size_t i) { return bf16.exponent(bf16.at(pair.base, i)); };
  const auto with_difference = [&](size_t i) {
    return (bf16.at(pair.next, i) - bf16.at(pair.base, i)) << 8 | exponent(i);
  };
  return entropy_bytes(count, with_difference) - entropy_bytes(count, exponent);
}

double delta_bytes(const test::Pair& pair) {
  return static_cast<double>(test::checked_delta(pair).value().payload.size());
}

double alone_bytes(DType dtype, const Bytes& block) {
  return static_cast<double>(test::checked_alone({dtype}, block).payload.size());
}

TEST(Size, DenseIsCloseToTheEntropyOfItsValues) {
  const test::Pair pair = test::train({DType::bf16});
  const double ideal =
      entropy_bytes(kBlockElements, [&](size_t i) { return load<uint16_t>(&pair.next[i * 2]); });
  EXPECT_LT(alone_bytes(DType::bf16, pair.next), ideal * 1.02);
  EXPECT_LT(alone_bytes(DType::f32, widened(pair).next), ideal * 1.02);
}

TEST(Size, RowAndColumnFactorsAreTakenOut) {
  constexpr size_t kColumns = 300;
  std::mt19937_64 random(1);
  std::normal_distribution<float> normal;
  std::vector<float> factors(2 * kColumns);
  for (float& factor : factors)
    factor = std::copysign(std::exp2(2 * normal(random)), normal(random));
  for (const DType dtype : {DType::f32, DType::bf16}) {
    const BlockShape shape{dtype, kColumns, 7};
    const size_t count = 200 * kColumns;
    const size_t width = size_of(dtype);
    Bytes block(count * width);
    for (size_t i = 0; i < count; ++i) {
      const size_t cell = i + shape.first_column;
      const float value = factors[cell % kColumns] * factors[kColumns + cell / kColumns] *
                          (1 + 0.1F * normal(random));
      const uint32_t bits = std::bit_cast<uint32_t>(value) >> (32 - 8 * width);
      std::memcpy(&block[i * width], &bits, width);
    }
    const Encoded factored = test::checked_alone(shape, block);
    EXPECT_EQ(factored.coding, Coding::factored);
    const auto size = static_cast<double>(factored.payload.size());
    EXPECT_LT(size, alone_bytes(dtype, block) - 4.0 / 8 * count);
    test::plant_special_values(dtype, 50, random, block);
    test::checked_alone(shape, block);
    // Plain weights have no such factors, and stay quick to decode.
    EXPECT_EQ(test::checked_alone(shape, test::train({dtype, count}).next).coding, Coding::dense);
  }
}

TEST(Size, ZerosRepeatsCountersAndMasksShrink) {
  EXPECT_LE(alone_bytes(DType::f32, Bytes(kBlockElements * 4)), 8);
  const Bytes row = test::train({.count = 768}).next;
  Bytes repeated;
  for (int i = 0; i < 300; ++i) repeated.insert(repeated.end(), row.begin(), row.end());
  EXPECT_LT(alone_bytes(DType::f32, repeated), 2 * 768 * 4);
  Bytes counter(kBlockElements * 8);
  for (size_t i = 0; i < kBlockElements; ++i) store<uint64_t>(&counter[i * 8], i);
  EXPECT_LT(alone_bytes(DType::i64, counter), 8000);
  Bytes mask = test::random_bytes(kBlockElements, 1);
  for (uint8_t& flag : mask) flag = flag < 13 ? 1 : 0;
  EXPECT_LT(alone_bytes(DType::boolean, mask),
            1.02 * entropy_bytes(mask.size(), [&](size_t i) { return mask[i]; }));
}

TEST(Size, DeltasStayNearTheEntropyAtEveryDensity) {
  for (const double step : {1e-4, 3e-4, 1e-3, 2e-3, 4e-3, 1e-2, 3e-2, 0.1}) {
    const test::Pair pair = test::train({.dtype = DType::bf16, .step = step});
    EXPECT_LT(delta_bytes(pair), ideal_delta_bytes(pair) * (step < 0.01 ? 1.2 : 1.06)) << step;
  }
}

TEST(Size, HalfPrecisionHeldInSingleCostsNoMore) {
  for (const double step : {3e-4, 0.02}) {
    const test::Pair pair = test::train({.dtype = DType::bf16, .step = step});
    EXPECT_LT(delta_bytes(widened(pair)), delta_bytes(pair) * 1.03) << step;
  }
}

TEST(Size, AScalePerRowPaysForRowsThatStepApart) {
  for (const double touched : {0.06, 1.0}) {
    test::Pair pair = test::train({.touched = touched, .row = 64});
    const double with_rows = delta_bytes(pair);
    pair.shape.row_elements = 0;
    EXPECT_LT(with_rows, delta_bytes(pair) * 0.93) << touched;
  }
}

TEST(Size, PrunedWeightsThatStayZeroCostLittle) {
  test::Pair pair = test::train({});
  const double unpruned = delta_bytes(pair);
  const Bytes coins = test::random_bytes(kBlockElements, 1);
  for (size_t i = 0; i < kBlockElements; ++i) {
    if (coins[i] >= 64) continue;
    store<float>(&pair.base[i * 4], 0);
    store<float>(&pair.next[i * 4], 0);
  }
  EXPECT_LT(delta_bytes(pair), unpruned * 0.8);
}

TEST(Size, UnrelatedBasesAreDeclined) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::i8}) {
    const test::Pair pair = test::train({dtype});
    EXPECT_FALSE(
        encode_delta(pair.shape, pair.next, test::train({.dtype = dtype, .seed = 2}).next));
  }
  EXPECT_FALSE(encode_delta({}, test::random_bytes(99999, 1), test::random_bytes(99999, 2)));
}

TEST(Size, FloatsInUnknownFilesAreFoundAtAnyOffset) {
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::f64}) {
    for (const double touched : {0.01, 1.0}) {
      test::Pair pair = test::train({.dtype = dtype, .count = 30000, .touched = touched});
      const double typed = delta_bytes(pair);
      pair.shape.dtype = DType::bytes;
      for (int offset = 0; offset < 4; ++offset) {
        EXPECT_LT(delta_bytes(pair), typed * 1.03 + 16) << name_of(dtype) << offset;
        pair.base.insert(pair.base.begin(), 1);
        pair.next.insert(pair.next.begin(), 2);
      }
    }
  }
}

TEST(Size, TextThatMovedCostsLittle) {
  for (const size_t size : {size_t{2000}, kBlockElements}) {
    const test::Pair pair = test::moved_text(size);
    EXPECT_LT(delta_bytes(pair), 60 + static_cast<double>(size) / 200);
    EXPECT_EQ(test::checked_alone(pair.shape, pair.next).coding, Coding::lz4);
  }
}

TEST(Size, EstimatesAreCloseToRealSizes) {
  for (const test::Training& training : {test::Training{},
                                         {.touched = 0.005},
                                         {.touched = 0.06, .row = 64},
                                         {.dtype = DType::bf16},
                                         {.dtype = DType::bf16, .step = 1e-4}}) {
    const test::Pair pair = test::train(training);
    const auto alone = static_cast<double>(estimate_alone(pair.shape, pair.next));
    const auto delta = estimate_delta_bytes({element_of(training.dtype), pair.next, pair.base},
                                            {.length = pair.shape.row_elements});
    EXPECT_NEAR(alone / alone_bytes(training.dtype, pair.next), 1, 0.02);
    EXPECT_NEAR(delta / delta_bytes(pair), 1, 0.2);
  }
}

TEST(Cost, SparseHopsAreCheapAndDenseOnesAreNot) {
  const uint32_t dense = dense_cost(DType::f32, kBlockElements * 4);
  const test::Pair pair = test::train({});
  EXPECT_NEAR(encode_alone(pair.shape, pair.next).cost, dense, dense * 0.1);
  EXPECT_GT(test::checked_delta(pair).value().cost, dense);
  EXPECT_LT(test::checked_delta(test::train({.touched = 0.005})).value().cost, dense / 10);
}

}  // namespace
}  // namespace ckptfs::codec
