// The input is a Preamble, a base, and then a payload to decode or a block to encode.

#include <algorithm>

#include "codec/cast.h"
#include "codec/sparse_run.h"
#include "codec/synthetic.h"
#include "fuzz/target.h"
#include "support/files.h"

namespace ckptfs::fuzz {
namespace {

struct Preamble {
  uint8_t coding =
      0;  // for a round trip: if odd, the block is given as its difference from the base
  uint8_t dtype = 0;
  uint16_t base_size = 0;  // in the input; the base repeats to fill its block
  uint32_t last_element = 0;
  uint16_t row_elements = 0;
  uint16_t first_column = 0;
};

// Large blocks are slow, so chance alone seldom asks for one.
constexpr uint32_t kLargeBlock = 0xb1000000;
constexpr size_t kSmallBlockElements = 8192;

struct BlockCase {
  uint8_t coding = 0;
  codec::BlockShape shape;
  Bytes base;
  ByteView rest;
  Bytes extra;  // the base as given, not repeated
};

Bytes repeated(ByteView pattern, size_t size) {
  Bytes bytes(size);
  for (size_t at = 0; at < size && !pattern.empty(); at += pattern.size()) {
    copy_bytes(pattern.first(std::min(pattern.size(), size - at)), &bytes[at]);
  }
  return bytes;
}

std::optional<BlockCase> read_case(ByteView input) {
  if (input.size() < sizeof(Preamble)) return std::nullopt;
  const auto preamble = load<Preamble>(input.data());
  input = input.subspan(sizeof(Preamble));
  if (preamble.base_size > input.size()) return std::nullopt;
  const DType dtype = dtype_from_number(preamble.dtype % kDTypeCount);
  const bool is_large = preamble.last_element >> 24 == kLargeBlock >> 24;
  const size_t count =
      1 + preamble.last_element % (is_large ? codec::kBlockElements : kSmallBlockElements);
  return BlockCase{preamble.coding,
                   {dtype, preamble.row_elements, preamble.first_column},
                   repeated(input.first(preamble.base_size), count * size_of(dtype)),
                   input.subspan(preamble.base_size),
                   repeated(input, preamble.base_size)};
}

Bytes write_case(codec::Coding coding, const test::Pair& pair, ByteView base, ByteView rest) {
  const size_t count = pair.next.size() / size_of(pair.shape.dtype);
  Bytes input(sizeof(Preamble));
  store(input.data(),
        Preamble{static_cast<uint8_t>(coding), static_cast<uint8_t>(pair.shape.dtype),
                 static_cast<uint16_t>(base.size()),
                 static_cast<uint32_t>(count - 1) | (count > kSmallBlockElements ? kLargeBlock : 0),
                 static_cast<uint16_t>(pair.shape.row_elements)});
  for (const ByteView part : {base, rest}) input.insert(input.end(), part.begin(), part.end());
  return input;
}

// ASan does not see into lz4 and zstd, so the block also lies, unaligned, between two fences.
bool decodes_to(codec::Coding coding, const BlockCase& given, ByteView payload, ByteView expected) {
  constexpr size_t kFence = 65;
  Bytes fenced(given.base.size() + 2 * kFence, 0xa5);
  Bytes wanted = fenced;
  copy_bytes(given.base, &fenced[kFence]);
  copy_bytes(expected, &wanted[kFence]);
  codec::decode(coding, given.shape.dtype, payload, {&fenced[kFence], given.base.size()},
                given.extra);
  return same_bytes(fenced, wanted);
}

// Applies the payload twice in one run, which keeps what it learned of the block in between.
void check_run(const BlockCase& given, ByteView payload, Bytes once) {
  const DType dtype = given.shape.dtype;
  Bytes block = given.base;
  codec::SparseRun run;
  run.decode(dtype, payload, block);
  require(block == once, "a run starts as a lone delta does");
  const bool is_sound =
      is_undamaged([&] { codec::decode(codec::Coding::sparse_delta, dtype, payload, once); });
  const bool run_is_sound = is_undamaged([&] { run.decode(dtype, payload, block); });
  require(!is_sound || (run_is_sound && block == once), "a run decodes as lone deltas do");
}

bool check_decode(ByteView input) {
  const std::optional<BlockCase> given = read_case(input);
  if (!given) return false;
  const Bytes payload(given->rest.begin(), given->rest.end());
  Bytes block = given->base;
  codec::Coding coding{};
  const bool is_sound = is_undamaged([&] {
    coding = codec::coding_from_number(given->coding);
    codec::decode(coding, given->shape.dtype, payload, block, given->extra);
  });
  require(!is_sound || decodes_to(coding, *given, payload, block),
          "a payload always decodes to the same bytes, and writes no others");
  if (is_sound && coding == codec::Coding::sparse_delta) check_run(*given, payload, block);
  return is_sound;
}

bool check_round_trip(ByteView input) {
  const std::optional<BlockCase> given = read_case(input);
  if (!given) return false;
  Bytes block = repeated(given->rest, given->base.size());
  if (given->coding % 2 == 1) {
    block = given->base;
    for (size_t i = 0; i < std::min(block.size(), given->rest.size()); ++i) {
      block[i] ^= given->rest[i];
    }
  }
  const auto check = [&](const codec::Encoded& encoded) {
    require(encoded.payload.size() <= block.size(), "no payload is larger than its block");
    require(decodes_to(encoded.coding, *given, encoded.payload, block), "a block comes back exact");
  };
  check(codec::encode_alone(given->shape, block));
  if (const auto delta = codec::encode_delta(given->shape, block, given->base)) check(*delta);
  return true;
}

// The base fills both f32 blocks, and the rest is tried both as a payload and as a block.
bool check_cast(ByteView input) {
  const std::optional<BlockCase> given = read_case(input);
  if (!given) return false;
  const size_t count = given->base.size() / 4;
  if (count == 0) return false;
  const DType dtype = given->coding % 2 == 0 ? DType::bf16 : DType::f16;
  const Bytes wide = repeated(given->base, count * 4);
  Bytes decoded(count * 2);
  const bool is_sound =
      is_undamaged([&] { codec::decode_cast(dtype, given->rest, wide, wide, decoded); });

  const Bytes block = repeated(given->rest, decoded.size());
  const size_t extra_end = given->shape.row_elements % (count + 1);
  const codec::CastSource source{wide, given->shape.first_column % count,
                                 extra_end == 0 ? ByteView() : wide, extra_end};
  if (const auto encoded = codec::encode_cast(dtype, block, source)) {
    codec::decode_cast(dtype, encoded->payload, source.base, source.extra, decoded);
    require(same_bytes(decoded, block), "a cast comes back exact");
  }
  return is_sound;
}

std::vector<Bytes> cast_seeds() {
  std::vector<Bytes> seeds;
  for (const double touched : {0.0, 0.02, 1.0}) {
    const test::Pair pair = test::train({.count = 500, .touched = touched});
    Bytes block(pair.next.size() / 2);
    codec::narrow_from_f32(DType::bf16, pair.next, block);
    seeds.push_back(write_case({}, pair, pair.base, block));
    if (const auto encoded = codec::encode_cast(DType::bf16, block, {pair.base})) {
      seeds.push_back(write_case({}, pair, pair.base, encoded->payload));
    }
  }
  return seeds;
}

// Between them they call for every coding that encode_alone() and encode_delta() can choose.
std::vector<test::Pair> seed_pairs() {
  std::vector<test::Pair> pairs;
  for (const DType dtype : {DType::f64, DType::f32, DType::f16, DType::bf16, DType::f8_e4m3,
                            DType::i64, DType::i32, DType::i16, DType::i8}) {
    const size_t count = 4000 / size_of(dtype);
    pairs.push_back(test::train({.dtype = dtype, .count = count}));
    pairs.push_back(test::train({.dtype = dtype, .count = count, .step = 0.3, .touched = 0.02}));
    pairs.push_back(test::train({.dtype = dtype, .count = count, .touched = 0.5, .row = 50}));
  }
  pairs.push_back(test::train({.dtype = DType::bf16, .count = 4000, .step = 0.0005}));
  pairs.push_back(test::widened(test::train({.dtype = DType::bf16, .count = 1000})));
  test::Pair untyped = test::train({.count = 2000, .step = 0.0001});
  untyped.shape = {};
  pairs.push_back(untyped);
  test::Pair moved{{}, test::random_bytes(1000, 1), test::random_bytes(1000, 1)};
  std::rotate(moved.next.begin(), moved.next.begin() + 301, moved.next.end());
  pairs.push_back(moved);
  pairs.push_back({{}, Bytes(500), repeated(bytes_of("step and loss"), 500)});
  return pairs;
}

std::vector<Bytes> decode_seeds() {
  std::vector<Bytes> seeds;
  const auto add = [&](const test::Pair& pair, size_t period) {
    const codec::Encoded alone = codec::encode_alone(pair.shape, pair.next);
    seeds.push_back(write_case(alone.coding, pair, {}, alone.payload));
    if (const auto delta = codec::encode_delta(pair.shape, pair.next, pair.base)) {
      seeds.push_back(write_case(delta->coding, pair, {pair.base.data(), period}, delta->payload));
    }
  };
  for (const test::Pair& pair : seed_pairs()) {
    add(pair, pair.base.size());
    // A short base leaves most of the input to the payload.
    constexpr size_t kPeriod = 64;
    test::Pair periodic = pair;
    periodic.base = repeated({pair.base.data(), kPeriod}, pair.base.size());
    for (size_t i = 0; i < pair.next.size(); ++i) {
      periodic.next[i] ^= pair.base[i] ^ periodic.base[i];
    }
    add(periodic, kPeriod);
  }
  // The worked examples of tests/codec/prediction_test.cc.
  const Bytes right_factor{0, 15, 2, 1, 0xff, 0xff, 0xff, 0xff};
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16}) {
    const test::Pair five{{.dtype = dtype}, {}, Bytes(5 * size_of(dtype))};
    seeds.push_back(
        write_case(codec::Coding::low_rank, five, right_factor, Bytes{13, 97, 4, 0, 0x7b}));
    const test::Pair four{{.dtype = dtype}, {}, Bytes(4 * size_of(dtype))};
    seeds.push_back(write_case(codec::Coding::scaled, four, right_factor,
                               Bytes{0, 15, 12, 1, 0, 1, 0, 1, 0x80, 1, 0x7f}));
    Bytes factored{1, 1};
    for (size_t plane = 0; plane < 2 * size_of(dtype); ++plane)
      factored.insert(factored.end(), {1, 9});
    factored.insert(factored.end(), {0, 0, 0, 1, 65, 0});
    seeds.push_back(write_case(codec::Coding::factored, four, {}, factored));
  }
  return seeds;
}

std::vector<Bytes> round_trip_seeds() {
  std::vector<Bytes> seeds;
  for (const test::Pair& pair : seed_pairs()) {
    seeds.push_back(write_case({}, pair, pair.base, pair.next));
  }
  const test::Pair period = test::train({.dtype = DType::bf16, .count = 999, .step = 0.002});
  const test::Pair full{period.shape, {}, Bytes(2 * codec::kBlockElements)};
  seeds.push_back(write_case({}, full, period.base, period.next));
  return seeds;
}

}  // namespace

std::vector<Target> codec_targets() {
  return {{"decode", check_decode, decode_seeds},
          {"round_trip", check_round_trip, round_trip_seeds},
          {"cast", check_cast, cast_seeds}};
}

}  // namespace ckptfs::fuzz
