#include <random>
#include "base/error.h"

#include "codec/checks.h"
#include "codec/residuals.h"
#include "codec/sparse.h"
#include "codec/sparse_run.h"
#include "codec/stream.h"
#include "support/files.h"

namespace ckptfs::codec {
namespace {

TEST(RoundTrip, ArbitraryBlocks) {
  size_t deltas = 0;
  for (uint64_t seed = 0; seed < 1600; ++seed) {
    SCOPED_TRACE(seed);
    const test::Pair pair = test::arbitrary_pair(seed);
    test::checked_alone(pair.shape, pair.next);
    deltas += test::checked_delta(pair) ? 1 : 0;
  }
  EXPECT_GT(deltas, 800U);
}

// encode_delta() declines the hardest inputs, so here each kind of delta is made to take them.
TEST(RoundTrip, DeltasThatWouldNotBeChosen) {
  for (uint64_t seed = 0; seed < 480; ++seed) {
    SCOPED_TRACE(seed);
    test::Pair pair = test::arbitrary_pair(seed);
    if (seed % 3 == 0) pair.base = test::random_bytes(pair.base.size(), seed);
    const Change change{element_of(pair.shape.dtype), pair.next, pair.base};
    Proposal dense;
    write_residuals(change, plan_residuals(change, {50, 7}), dense);
    const Proposal sparse = propose_changed_values(change, changed_positions(change).view());
    Bytes decoded = pair.base;
    decode(Coding::dense_delta, pair.shape.dtype, dense.out.bytes(), decoded);
    ASSERT_TRUE(decoded == pair.next);
    decoded = pair.base;
    decode(Coding::sparse_delta, pair.shape.dtype, sparse.out.bytes(), decoded);
    ASSERT_TRUE(decoded == pair.next);
  }
}

TEST(RoundTrip, FullBlocksWithChangesAtTheFarEnds) {
  for (size_t number = 0; number < kDTypeCount; ++number) {
    test::Pair pair = test::train({.dtype = dtype_from_number(number), .step = 0});
    test::checked_alone(pair.shape, pair.next);
    pair.next.back() ^= 0x80;
    EXPECT_LT(test::checked_delta(pair).value().payload.size(), 48U);
    pair.next.front() ^= 1;
    EXPECT_LT(test::checked_delta(pair).value().payload.size(), 64U);
  }
}

TEST(RoundTrip, BlocksNeedNoAlignment) {
  for (const DType dtype : {DType::bf16, DType::f32, DType::f64}) {
    for (const double touched : {0.02, 1.0}) {
      test::Pair pair = test::train({.dtype = dtype, .count = 5001, .touched = touched});
      pair.base.insert(pair.base.begin(), 0);
      pair.next.insert(pair.next.begin(), 0);
      const MutableBytes block = MutableBytes(pair.base).subspan(1);
      const Encoded alone = encode_alone(pair.shape, block);
      const Encoded delta = encode_delta(pair.shape, ByteView(pair.next).subspan(1), block).value();
      decode(alone.coding, dtype, alone.payload, block);
      decode(delta.coding, dtype, delta.payload, block);
      EXPECT_TRUE(pair.base == pair.next);
    }
  }
}

TEST(RoundTrip, StreamsOfAnySkewAndLength) {
  std::mt19937_64 random(1);
  for (const size_t count : {1, 2, 5, 63, 1000, 8191, 8192, 8195, 100001, 262144}) {
    for (const double top_share : {0.02, 0.2, 0.5, 0.8, 0.9999}) {
      std::geometric_distribution<int> distribution(top_share);
      Bytes symbols(count);
      for (uint8_t& symbol : symbols) symbol = static_cast<uint8_t>(250 + distribution(random));
      // Sorted symbols give the Huffman decoder's lanes very unequal work.
      if (count % 2 == 1) std::ranges::sort(symbols);
      Proposal proposal;
      write_stream(symbols, proposal);
      WireReader in(proposal.out.bytes());
      EXPECT_TRUE(std::ranges::equal(DecodedStream(in, count).symbols(), symbols))
          << count << " symbols, top share " << top_share;
      EXPECT_TRUE(in.done());
    }
  }
}

TEST(BadInput, BlocksOfImpossibleSizesAreRefused) {
  const BlockShape shape{DType::f32};
  for (const size_t size : {size_t{0}, size_t{6}, kBlockElements * 4 + 4}) {
    Bytes block(size);
    EXPECT_EQ(test::errno_of([&] { encode_alone(shape, block); }), EINVAL);
    EXPECT_EQ(test::errno_of([&] { encode_delta(shape, block, block); }), EINVAL);
    EXPECT_EQ(test::errno_of([&] { decode(Coding::raw, DType::f32, block, block); }), EBADMSG);
  }
  EXPECT_EQ(test::errno_of([&] { encode_delta(shape, Bytes(8), Bytes(4)); }), EINVAL);
  EXPECT_EQ(test::errno_of([] { coding_from_number(200); }), EBADMSG);
}

// Wrong values are allowed. Under the sanitizers this also shows that no access goes astray.
void decode_damaged(const Encoded& encoded, const test::Pair& pair, std::mt19937_64& random) {
  const auto errno_for = [&](DType dtype, const Bytes& payload) {
    Bytes block = pair.base;
    return test::errno_of([&] { decode(encoded.coding, dtype, payload, block); });
  };
  const Bytes& good = encoded.payload;
  for (int round = 0; round < 12; ++round) {
    Bytes payload = good;
    const size_t reach = round % 2 == 0 ? std::min<size_t>(good.size(), 40) : good.size();
    const size_t at = random() % reach;
    payload[at] ^= static_cast<uint8_t>(round % 3 == 0 ? random() : 1U << (random() % 8));
    const int code = errno_for(
        round == 0 ? dtype_from_number(random() % kDTypeCount) : pair.shape.dtype, payload);
    EXPECT_TRUE(code == 0 || code == EBADMSG) << code;
  }
  EXPECT_EQ(errno_for(pair.shape.dtype, Bytes(good.data(), &good[random() % good.size()])),
            EBADMSG);
}

TEST(BadInput, DamagedPayloadsGiveOnlyDamageErrors) {
  std::mt19937_64 random(2);
  for (uint64_t seed = 0; seed < 400; ++seed) {
    SCOPED_TRACE(seed);
    test::Pair pair = test::arbitrary_pair(seed);
    if (seed % 50 == 1) pair = test::moved_text(1000 + seed);
    if (seed % 50 == 2) pair = test::train({.dtype = DType::bf16, .count = 60000, .step = 1e-4});
    decode_damaged(encode_alone(pair.shape, pair.next), pair, random);
    if (const auto delta = encode_delta(pair.shape, pair.next, pair.base)) {
      decode_damaged(*delta, pair, random);
    }
  }
}

// Values drift across every threshold, leave zero, and now and then jump to a tiny size.
TEST(RoundTrip, ARunOfSparseDeltasFollowsValuesThatBecomeSmall) {
  const Bytes start = test::train({DType::bf16}).base;
  std::vector<float> masters(kBlockElements);
  for (size_t i = 0; i < masters.size(); ++i) {
    masters[i] = std::bit_cast<float>(uint32_t{load<uint16_t>(&start[i * 2])} << 16 | 0x8000);
  }
  Bytes block = start;
  Bytes next = start;
  SparseRun run;
  std::mt19937 random(1);
  for (int hop = 0; hop < 12; ++hop) {
    const float step = hop == 6 ? 4e-6F : 1e-6F;
    for (float& master : masters) master += random() % 2 == 0 ? step : -step;
    for (int jump = 0; jump < (hop == 9 ? 200 : 10); ++jump) {
      masters[random() % masters.size()] = jump % 2 == 0 ? 0 : 1e-5F;
    }
    for (size_t i = 0; i < masters.size(); ++i) {
      store(&next[i * 2], static_cast<uint16_t>(std::bit_cast<uint32_t>(masters[i]) >> 16));
    }
    const Encoded delta = encode_delta({DType::bf16}, next, block).value();
    ASSERT_EQ(delta.coding, Coding::sparse_delta);
    ASSERT_NE(delta.payload.at(2), 0) << "the delta has no groups";
    run.decode(DType::bf16, delta.payload, block);
    ASSERT_TRUE(block == next) << hop;
  }
}

}  // namespace
}  // namespace ckptfs::codec
