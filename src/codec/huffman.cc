#include "codec/huffman.h"

#include <numeric>

#include "base/error.h"
#include "codec/element.h"

namespace ckptfs::codec {
namespace {

constexpr unsigned kLongestCode = 14;  // four fit between two flushes
constexpr size_t kLanes = 4;           // independent bit strings, decoded side by side
constexpr unsigned kMostLookupBits = 11;
// Below this many symbols, filling the larger table takes longer than it saves.
constexpr size_t kLongStream = 48 * kKiB;
constexpr unsigned kShortStreamLookupBits = 9;
constexpr size_t kLookupsPerRound = 5;  // all served by one load of 57 bits
constexpr size_t kSymbolsPerLookup = 6;

// Unlimited code lengths, with every count raised to `least` or more.
Levels tree_depths(const Histogram& counts, uint32_t least) {
  std::array<uint32_t, kAlphabet> leaves{};  // count and symbol
  size_t leaf_count = 0;
  for (uint32_t symbol = 0; symbol < kAlphabet; ++symbol) {
    if (counts[symbol] != 0) leaves[leaf_count++] = std::max(counts[symbol], least) << 8 | symbol;
  }
  std::sort(leaves.begin(), leaves.begin() + leaf_count);

  // Leaves and inner nodes each come in order of weight, so the lightest is at the front of one.
  std::array<uint32_t, 2 * kAlphabet> weight{};
  std::array<size_t, 2 * kAlphabet> parent{};
  for (size_t i = 0; i < leaf_count; ++i) weight[i] = leaves[i] >> 8;
  const size_t root = 2 * leaf_count - 2;
  for (size_t node = leaf_count, leaf = 0, inner = leaf_count; node <= root; ++node) {
    for (int side = 0; side < 2; ++side) {
      const bool take_leaf = leaf < leaf_count && (inner == node || weight[leaf] <= weight[inner]);
      const size_t child = take_leaf ? leaf++ : inner++;
      weight[node] += weight[child];
      parent[child] = node;
    }
  }
  std::array<uint8_t, 2 * kAlphabet> depth{};
  for (size_t node = root; node-- > 0;) depth[node] = depth[parent[node]] + 1;
  Levels lengths{};
  for (size_t i = 0; i < leaf_count; ++i) lengths[leaves[i] & 0xff] = depth[i];
  return lengths;
}

// Codes are given out in order of length, then of symbol.
struct CanonicalCode {
  explicit CanonicalCode(const Levels& code_lengths) : lengths(code_lengths) {
    for (const uint8_t length : lengths) {
      if (length > kLongestCode) fail_damaged("a block holds a Huffman code of {} bits", length);
      if (length != 0) ++count[length];
    }
    for (unsigned length = 1; length <= kLongestCode; ++length) {
      first_code[length + 1] = (first_code[length] + count[length]) * 2;
      first_rank[length + 1] = first_rank[length] + count[length];
    }
    if (first_code[kLongestCode + 1] != 2U << kLongestCode) {
      fail_damaged("a block's Huffman code lengths make no complete code");
    }
    auto next_rank = first_rank;
    for (size_t symbol = 0; symbol < kAlphabet; ++symbol) {
      const unsigned length = lengths[symbol];
      if (length == 0) continue;
      const uint32_t rank = next_rank[length]++;
      by_rank[rank] = static_cast<uint8_t>(symbol);
      codes[symbol] = reversed(first_code[length] + rank - first_rank[length], length);
    }
  }

  static uint32_t reversed(uint32_t code, unsigned length) {
    code = (code & 0x5555) << 1 | (code >> 1 & 0x5555);
    code = (code & 0x3333) << 2 | (code >> 2 & 0x3333);
    code = (code & 0x0f0f) << 4 | (code >> 4 & 0x0f0f);
    return ((code & 0xff) << 8 | code >> 8) >> (16 - length);
  }

  // The symbol whose code starts `window`, if that code has `length` bits or more.
  uint8_t decode_one(uint64_t window, unsigned length) const {
    const uint32_t bits = reversed(window & low_mask(kLongestCode), kLongestCode);
    for (;; ++length) {
      const uint32_t offset = (bits >> (kLongestCode - length)) - first_code[length];
      if (offset < count[length]) return by_rank[first_rank[length] + offset];
    }
  }

  Levels lengths;
  std::array<uint32_t, kAlphabet> codes{};  // first bit lowest
  std::array<uint8_t, kAlphabet> by_rank{};
  std::array<uint32_t, kLongestCode + 2> count{};
  std::array<uint32_t, kLongestCode + 2> first_code{};
  std::array<uint32_t, kLongestCode + 2> first_rank{};
};

// An entry's bytes are: the bits used, six symbols, and the number of symbols. It is 0 where the
// first code is too long. The table for b bits lies at [2^b, 2^(b+1)), and is made of smaller ones.
using LookupTables = std::array<uint64_t, 2 << kMostLookupBits>;

void fill_lookup_tables(const CanonicalCode& code, unsigned lookup_bits, LookupTables& tables) {
  constexpr uint64_t kOneSymbol = uint64_t{1} << 56;
  constexpr uint64_t kSymbolBytes = low_mask(48) << 8;
  tables[1] = 0;
  for (unsigned bits = 1; bits <= lookup_bits; ++bits) {
    uint64_t* const table = &tables[size_t{1} << bits];
    std::fill_n(table, size_t{1} << bits, 0);
    for (size_t rank = 0; rank < code.first_rank[bits + 1]; ++rank) {
      const uint64_t symbol = code.by_rank[rank];
      const unsigned length = code.lengths[symbol];
      const uint64_t head = kOneSymbol | symbol << 8 | length;
      const size_t tails = size_t{1} << (bits - length);
      uint64_t* const first = table + code.codes[symbol];
      for (size_t i = 0; i < tails; ++i) {
        uint64_t tail = tables[tails + i];
        if (tail >> 56 == kSymbolsPerLookup) tail -= kOneSymbol + code.lengths[tail >> 48 & 0xff];
        first[i << length] = head + (tail & ~kSymbolBytes) + ((tail & low_mask(40) << 8) << 8);
      }
    }
  }
}

struct Lane {
  size_t position;  // in bits
  uint8_t* out;
  uint8_t* end;
};

// How many rounds can neither read beyond `bytes` nor write beyond the lane.
size_t safe_rounds(const Lane& lane, ByteView bytes) {
  constexpr size_t kMostRead = divide_up(kLookupsPerRound * kMostLookupBits + kLongestCode, 8);
  constexpr size_t kMostWritten = 1 + (kLookupsPerRound - 1) * kSymbolsPerLookup + 8;
  const size_t needed = lane.position / 8 + 8;
  if (needed > bytes.size()) return 0;
  return std::min((bytes.size() - needed) / kMostRead,
                  static_cast<size_t>(lane.end - lane.out) / kMostWritten);
}

template <size_t N, unsigned kLookupBits>
void decode_rounds(const CanonicalCode& code, const uint64_t* table, const uint8_t* bytes,
                   Lane* lanes, size_t rounds) {
  constexpr uint64_t kMarker = uint64_t{1} << 63;  // sinks by as many bits as are used
  std::array<uint8_t*, N> out;
  std::array<uint64_t, N> window;
#pragma GCC unroll 4
  for (size_t i = 0; i < N; ++i) out[i] = lanes[i].out;
  const auto window_at = [bytes](size_t bit) { return load<uint64_t>(bytes + bit / 8) >> bit % 8; };
  for (; rounds > 0; --rounds) {
#pragma GCC unroll 4
    for (size_t i = 0; i < N; ++i) {
      window[i] = window_at(lanes[i].position);
      // A lane stands still at a long code, until the next round begins here.
      if (table[window[i] & low_mask(kLookupBits)] == 0) [[unlikely]] {
        const uint8_t symbol = code.decode_one(window[i], kLookupBits + 1);
        *out[i]++ = symbol;
        lanes[i].position += code.lengths[symbol];
        window[i] = window_at(lanes[i].position);
      }
      window[i] |= kMarker;
    }
#pragma GCC unroll 20
    for (size_t step = 0; step < kLookupsPerRound * N; ++step) {
      const size_t i = step % N;
      const uint64_t entry = table[window[i] & low_mask(kLookupBits)];
      window[i] >>= entry & 63;
      store(out[i], std::rotr(entry, 8));
      out[i] += entry >> 56;
    }
#pragma GCC unroll 4
    for (size_t i = 0; i < N; ++i) lanes[i].position += std::countl_zero(window[i]);
  }
#pragma GCC unroll 4
  for (size_t i = 0; i < N; ++i) lanes[i].out = out[i];
}

template <size_t N, unsigned kLookupBits>
void decode_while_safe(const CanonicalCode& code, const uint64_t* table, ByteView bytes,
                       Lane* lanes) {
  while (true) {
    size_t rounds = SIZE_MAX;
    for (size_t i = 0; i < N; ++i) rounds = std::min(rounds, safe_rounds(lanes[i], bytes));
    if (rounds == 0) return;
    with_bit_instructions(
        [=, &code] { decode_rounds<N, kLookupBits>(code, table, bytes.data(), lanes, rounds); });
  }
}

// Leaves the last few symbols of each lane.
template <unsigned kLookupBits>
void decode_bulk(const CanonicalCode& code, ByteView bytes, std::array<Lane, kLanes>& lanes) {
  LookupTables tables;
  fill_lookup_tables(code, kLookupBits, tables);
  const uint64_t* const table = &tables[size_t{1} << kLookupBits];
  decode_while_safe<kLanes, kLookupBits>(code, table, bytes, lanes.data());
  for (Lane& lane : lanes) decode_while_safe<1, kLookupBits>(code, table, bytes, &lane);
}

size_t lane_begin(size_t lane, size_t symbols) {
  return symbols * lane / kLanes;
}

size_t encode_lane(const CanonicalCode& code, ByteView symbols, uint8_t* to) {
  return with_bit_instructions([symbols, to, &code] {
    BitWriter out(to);
    size_t i = 0;
    for (; i + 4 <= symbols.size(); i += 4) {
#pragma GCC unroll 4
      for (size_t j = 0; j < 4; ++j) {
        out.add(code.codes[symbols[i + j]], code.lengths[symbols[i + j]]);
      }
      out.flush();
    }
    for (; i < symbols.size(); ++i) out.put(code.codes[symbols[i]], code.lengths[symbols[i]]);
    return out.bytes().size();
  });
}

}  // namespace

Levels huffman_lengths(const Histogram& counts) {
  for (uint32_t least = 1;; least *= 2) {
    const Levels lengths = tree_depths(counts, least);
    if (std::ranges::max(lengths) <= kLongestCode) return lengths;
  }
}

double huffman_bits(const Histogram& counts, const Levels& lengths) {
  return std::inner_product(counts.begin(), counts.end(), lengths.begin(), 0U);
}

void write_huffman(ByteView symbols, const Levels& lengths, WireWriter& out) {
  const CanonicalCode code(lengths);
  Scratch<uint8_t> bytes(kMostLevelsBytes + symbols.size() * kLongestCode / 8);
  BitWriter table(bytes.data());
  write_levels(lengths, table);
  size_t size = table.bytes().size();
  for (size_t lane = 0; lane < kLanes; ++lane) {
    const size_t begin = lane_begin(lane, symbols.size());
    const size_t end = lane_begin(lane + 1, symbols.size());
    const size_t lane_size =
        encode_lane(code, symbols.subspan(begin, end - begin), bytes.data() + size);
    if (lane + 1 < kLanes) out.number(lane_size);
    size += lane_size;
  }
  out.blob(bytes.view().first(size));
}

void read_huffman(WireReader& in, MutableBytes symbols) {
  std::array<size_t, kLanes + 1> starts{};
  for (size_t lane = 1; lane < kLanes; ++lane) starts[lane] = starts[lane - 1] + in.count();
  BitReader header{in.blob()};
  const CanonicalCode code(read_levels(header));
  const ByteView bytes =
      header.bytes.subspan(std::min(divide_up(header.position, 8), header.bytes.size()));
  starts[kLanes] = bytes.size();

  std::array<Lane, kLanes> lanes{};
  for (size_t i = 0; i < kLanes; ++i) {
    lanes[i] = {starts[i] * 8, symbols.data() + lane_begin(i, symbols.size()),
                symbols.data() + lane_begin(i + 1, symbols.size())};
  }
  if (symbols.size() < kLongStream) {
    decode_bulk<kShortStreamLookupBits>(code, bytes, lanes);
  } else {
    decode_bulk<kMostLookupBits>(code, bytes, lanes);
  }
  for (size_t i = 0; i < kLanes; ++i) {
    BitReader rest{bytes, lanes[i].position};
    for (uint8_t& symbol : MutableBytes(lanes[i].out, lanes[i].end)) {
      symbol = code.decode_one(rest.peek(), 1);
      rest.position += code.lengths[symbol];
    }
    if (divide_up(rest.position, 8) != starts[i + 1]) {
      fail_damaged("a block's Huffman codes do not end where they should");
    }
  }
}

}  // namespace ckptfs::codec
