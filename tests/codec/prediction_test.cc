#include "base/error.h"
#include "base/hash.h"
#include "codec/checks.h"
#include "codec/low_rank_fit.h"
#include "codec/scaled.h"
#include "support/adapters.h"
#include "support/files.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

namespace ckptfs::codec {
namespace {

// On every instruction set, and with denormals flushed as -ffast-math programs have them.
template <typename Check>
void in_every_float_mode(Check check) {
  test::on_every_target(check);
#ifdef __x86_64__
  constexpr unsigned kFlushDenormals = 0x8040;
  const unsigned usual = _mm_getcsr();
  _mm_setcsr(usual | kFlushDenormals);
  test::on_every_target(check);
  _mm_setcsr(usual);
#endif
}

template <typename Word>
Bytes bytes_of_words(const std::vector<Word>& words) {
  const auto* first = reinterpret_cast<const uint8_t*>(words.data());
  return {first, first + words.size() * sizeof(Word)};
}

Bytes decoded_from(Bytes base, Coding coding, DType dtype, ByteView payload, ByteView extra = {}) {
  decode(coding, dtype, payload, base, extra);
  return base;
}

TEST(PredictionFormat, LowRankWorkedByHand) {
  // Rank 1, 16 columns. Fields of 2 bits, each 3, less 2, shifted by 1: all 2.
  const Bytes right{0, 15, 2, 1, 0xff, 0xff, 0xff, 0xff};
  // From column 13, in units of 2^-3. The rows have 3 and -1, so they add 0.75 and -0.25.
  const Bytes payload{13, 97, 4, 0, 0x7b};
  const auto expect = [&]<typename Word>(DType dtype, std::vector<Word> base,
                                         std::vector<Word> sum) {
    in_every_float_mode([&] {
      EXPECT_EQ(decoded_from(bytes_of_words(base), Coding::low_rank, dtype, payload, right),
                bytes_of_words(sum));
    });
  };
  // 1, a signalling NaN, a denormal; 0.25, minus infinity.
  expect(DType::f32, std::vector<uint32_t>{0x3f800000, 0x7f800001, 1, 0x3e800000, 0xff800000},
         {0x3fe00000, 0x7f800001, 0x3f400000, 0, 0xff800000});
  expect(DType::bf16, std::vector<uint16_t>{0x3f80, 0x7f81, 1, 0x3e80, 0xff80},
         {0x3fe0, 0x7fc0, 0x3f40, 0, 0xff80});
  expect(DType::f16, std::vector<uint16_t>{0x3c00, 0x7c01, 1, 0x3400, 0xfc00},
         {0x3f00, 0x7e00, 0x3a00, 0, 0xfc00});
}

TEST(PredictionFormat, ScalesWorkedByHand) {
  // By row, 16 columns, from column 12. Constant planes of 1.5, whose top is 3fc0 rotated.
  const Bytes payload{0, 15, 12, 1, 0, 1, 0, 1, 0x80, 1, 0x7f};
  // -2, a tie that rounds to even, a denormal, a NaN.
  const Bytes base = bytes_of_words<uint32_t>({0xc0000000, 0x3f800001, 2, 0x7f800001});
  in_every_float_mode([&] {
    EXPECT_EQ(decoded_from(base, Coding::scaled, DType::f32, payload),
              bytes_of_words<uint32_t>({0xc0400000, 0x3fc00002, 2, 0x7f800001}));
  });
}

// Random bits as the base, which so has values of every kind, and factors at their widest.
TEST(PredictionFormat, RoundingIsPinned) {
  constexpr size_t kRows = 40;
  constexpr size_t kColumns = 312;
  std::mt19937_64 random(1);
  const auto noise = [&](size_t size) {
    Bytes bytes(size);
    for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(random());
    return bytes;
  };
  const auto add_factor = [&](WireWriter& out, unsigned width, size_t length) {
    for (size_t k = 0; k < kHighestRank; ++k) {
      out.raw(Bytes{static_cast<uint8_t>(width), 0});
      out.raw(noise(length * width / 8));
    }
  };
  WireWriter right;
  right.number(kHighestRank - 1);
  right.number(kColumns - 1);
  add_factor(right, 25, kColumns);
  WireWriter left;
  add_factor(left, 23, kRows);
  WireWriter scaled;
  for (const size_t field : {size_t{1}, kColumns - 1, size_t{7}}) scaled.number(field);
  for (int plane = 0; plane < 4; ++plane) {
    scaled.number(0);
    scaled.raw(noise(kColumns));
  }

  for (const auto& [type, hash] : {std::pair<DType, uint64_t>(DType::f32, 0x29e5caa4bf512426),
                                   {DType::bf16, 0xf909afe3aa20c6b4},
                                   {DType::f16, 0x9db92e6df828acda}}) {
    const DType dtype = type;
    const uint64_t expected = hash;
    const Bytes base = noise((kRows * kColumns - 20) * size_of(dtype));
    in_every_float_mode([&] {
      uint64_t all = hash64(decoded_from(base, Coding::scaled, dtype, scaled.bytes()));
      for (const uint8_t exponent : {0, 40, 55, 127}) {
        WireWriter payload;
        payload.raw(Bytes{7, exponent});
        payload.raw(left.bytes());
        all = hash64(decoded_from(base, Coding::low_rank, dtype, payload.bytes(), right.bytes()),
                     all);
      }
      EXPECT_EQ(all, expected) << name_of(dtype) << std::hex << " 0x" << all;
    });
  }
}

class Predictions : public testing::TestWithParam<DType> {
 protected:
  static constexpr size_t kColumns = 301;
  static constexpr size_t kCut = 130;  // so the block starts and ends in mid-row

  Update update_to(const test::NamedTensor& next) const {
    const auto cut = [&](ByteView values) {
      const size_t bytes = kCut * size_of(GetParam());
      return values.subspan(bytes, values.size() - 2 * bytes);
    };
    return {{GetParam(), kColumns, kCut}, cut(next.values), cut(weights.values)};
  }

  static void expect_gain(const Update& update, const Encoded& encoded, ByteView extra,
                          size_t gain) {
    const Bytes base(update.base.begin(), update.base.end());
    const DType dtype = update.shape.dtype;
    in_every_float_mode([&] {
      EXPECT_TRUE(same_bytes(decoded_from(base, encoded.coding, dtype, encoded.payload, extra),
                             update.values));
    });
    EXPECT_LT((encoded.payload.size() + extra.size()) * gain,
              encode_delta(update.shape, update.values, update.base).value().payload.size());

    // Damage may give wrong values or an error, and the sanitizers see to the rest.
    std::mt19937_64 random(1);
    for (int round = 0; round < 100; ++round) {
      std::array parts{encoded.payload, Bytes(extra.begin(), extra.end())};
      Bytes& part = parts[extra.empty() ? 0 : round % 2];
      part[random() % (round % 3 == 0 ? part.size() : 6)] = static_cast<uint8_t>(random());
      if (round % 5 == 0) part.resize(random() % part.size());
      const int error =
          test::errno_of([&] { decoded_from(base, encoded.coding, dtype, parts[0], parts[1]); });
      EXPECT_TRUE(error == 0 || error == EBADMSG);
    }
  }

  // NaN in the base, and in the result.
  void spoil(test::NamedTensor& next) {
    std::fill_n(&weights.values[4000], 4, 0xff);
    std::fill_n(&next.values[9000], 4, 0xff);
  }

  test::NamedTensor weights = test::random_matrix("w", GetParam(), 300, kColumns);
};

TEST_P(Predictions, LowRank) {
  test::NamedTensor next = test::with_lora(weights, 5, 1);
  EXPECT_EQ(sampled_rank(update_to(next), kQuickRankRows), 5);
  EXPECT_FALSE(looks_scaled(update_to(next)));
  for (const size_t gain : {3, 2}) {
    const std::optional<RightFactor> factor = RightFactor::fit(update_to(next), 5);
    ASSERT_TRUE(factor);
    const std::optional<Encoded> encoded = factor->encode(update_to(next));
    ASSERT_TRUE(encoded);
    expect_gain(update_to(next), *encoded, factor->block(), gain);
    spoil(next);
  }
}

TEST_P(Predictions, Scales) {
  for (const bool by_row : {true, false}) {
    test::NamedTensor next = test::with_scales(weights, by_row, 1);
    spoil(next);
    const std::optional<Encoded> encoded = encode_scaled(update_to(next));
    ASSERT_TRUE(encoded);
    expect_gain(update_to(next), *encoded, {}, 20);
  }
}

TEST_P(Predictions, OrdinaryTrainingFailsTheCheapTests) {
  for (const test::Training& training : {test::Training{.dtype = GetParam()},
                                         {.dtype = GetParam(), .step = 0.002},
                                         {.dtype = GetParam(), .touched = 0.01},
                                         {.dtype = GetParam(), .touched = 0.4, .row = 512}}) {
    SCOPED_TRACE(fmt::format("step {}, touched {}", training.step, training.touched));
    const test::Pair pair = test::train(training);
    const Update update{{GetParam(), 512}, pair.next, pair.base};
    EXPECT_FALSE(looks_scaled(update));
    EXPECT_FALSE(sampled_rank(update, kQuickRankRows));
    EXPECT_FALSE(sampled_rank(update, kThoroughRankRows));
  }
}

INSTANTIATE_TEST_SUITE_P(Types, Predictions, testing::Values(DType::f32, DType::bf16, DType::f16));

}  // namespace
}  // namespace ckptfs::codec
