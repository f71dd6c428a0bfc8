#include "codec/kernels.h"

#include <hwy/targets.h>

#include "codec/checks.h"
#include "support/files.h"

namespace ckptfs::codec {
namespace {

using test::on_every_target;

template <typename Check>
void for_arbitrary_changes(Check check) {
  for (uint64_t seed = 0; seed < 320; ++seed) {
    SCOPED_TRACE(seed);
    const test::Pair pair = test::arbitrary_pair(seed);
    on_every_target([&] {
      std::mt19937_64 random(seed);
      check(Change{element_of(pair.shape.dtype), pair.next, pair.base}, random);
    });
  }
}

#ifdef __x86_64__
TEST(Kernels, ForcingATargetChangesWhatRuns) {
  on_every_target([] { EXPECT_EQ(has_bit_instructions(), hwy::SupportedTargets() <= HWY_AVX2); });
}
#endif

TEST(Kernels, PlanesMatchThePlainLoops) {
  for_arbitrary_changes([](const Change& change, std::mt19937_64& /*random*/) {
    Bytes expected(change.values.size());
    Bytes actual(expected.size());
    Planes expected_planes{};
    Planes actual_planes{};
    ConstPlanes filled{};
    for (size_t p = 0; p < change.element.width; ++p) {
      filled[p] = expected_planes[p] = &expected[p * change.count()];
      actual_planes[p] = &actual[p * change.count()];
    }
    plain::split_planes(change.element, change.values, expected_planes, 0);
    kernels::split_planes(change.element, change.values, actual_planes);
    EXPECT_TRUE(actual == expected);
    kernels::join_planes(change.element, filled, actual);
    EXPECT_TRUE(std::ranges::equal(actual, change.values));
  });
}

TEST(Kernels, BitmapsMatchThePlainLoops) {
  for_arbitrary_changes([](const Change& change, std::mt19937_64& random) {
    const Element& element = change.element;
    std::vector<uint64_t> expected(divide_up(change.count(), 64));
    std::vector<uint64_t> actual(expected.size(), UINT64_MAX);
    plain::mark_changed(change, expected.data(), 0);
    kernels::mark_changed(change, actual.data());
    EXPECT_EQ(actual, expected);
    if (!element.is_float()) return;
    const uint64_t usual = element.exponent(element.at(change.base, random() % change.count()));
    for (const uint64_t exponent : {uint64_t{0}, uint64_t{1}, usual, element.exponent_mask}) {
      const uint64_t limit = exponent << element.mantissa_bits;
      plain::mark_small(element, change.base, limit, expected.data(), 0);
      kernels::mark_small(element, change.base, limit, actual.data());
      EXPECT_EQ(actual, expected);
    }
  });
}

ResidualRule arbitrary_rule(const Element& element, std::mt19937_64& random) {
  ResidualRule rule{element, random() % 4 != 0};
  const int limit = ResidualRule::shift_limit(element.width);
  rule.scale = static_cast<int>(rule.exponent_mask() / 2 + random() % (limit + 1));
  rule.max_shift = random() % 2 == 0 ? limit : static_cast<int>(random() % limit);
  rule.zero_bits = random() % 4 == 0 ? random() % element.bits() : 0;
  return rule;
}

TEST(Kernels, SubtractMatchesThePlainLoop) {
  for_arbitrary_changes([](const Change& change, std::mt19937_64& random) {
    const ResidualRule rule = arbitrary_rule(change.element, random);
    const size_t count = change.count();
    const auto arrays_in = [count](Bytes& room) {
      return ResidualArrays{room.data(), &room[count], &room[2 * count]};
    };
    Bytes expected(2 * count + change.values.size());
    Bytes actual(expected.size());
    plain::subtract(rule, change.values, change.base, arrays_in(expected), 0);
    kernels::subtract(rule, change.values, change.base, arrays_in(actual));
    EXPECT_TRUE(actual == expected);
  });
}

TEST(Kernels, AddMatchesThePlainLoopEvenWhenBitsRunOut) {
  for_arbitrary_changes([](const Change& change, std::mt19937_64& random) {
    const ResidualRule rule = arbitrary_rule(change.element, random);
    const Bytes symbols = test::random_bytes(change.count(), random());
    const Bytes low_bits = test::random_bytes(random() % (change.values.size() * 2), random());
    BitReader expected_bits{low_bits, 3};
    BitReader actual_bits = expected_bits;
    Bytes expected(change.base.begin(), change.base.end());
    Bytes actual = expected;
    plain::add(rule, symbols.data(), expected_bits, expected, 0);
    kernels::add(rule, symbols.data(), actual_bits, actual);
    EXPECT_TRUE(actual == expected);
    EXPECT_EQ(actual_bits.position, expected_bits.position);
  });
}

TEST(Kernels, PayloadsAreTheSameOnEveryTarget) {
  for (uint64_t seed = 0; seed < 160; ++seed) {
    const test::Pair pair =
        seed == 0 ? test::train({.dtype = DType::bf16, .step = 5e-5}) : test::arbitrary_pair(seed);
    const auto payloads = [&] {
      return std::pair(test::checked_alone(pair.shape, pair.next).payload,
                       test::checked_delta(pair).value_or(Encoded{}).payload);
    };
    const auto expected = payloads();
    on_every_target([&] { EXPECT_TRUE(payloads() == expected) << seed; });
  }
}

}  // namespace
}  // namespace ckptfs::codec
