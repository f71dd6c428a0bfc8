#include "codec/positions.h"

#include <numeric>

#include "base/error.h"
#include "codec/histogram.h"
#include "codec/kernels.h"
#include "codec/stream.h"

namespace ckptfs::codec {
namespace {

// A gap's symbol gives its two leading bits and its length; the other bits are stored raw.
constexpr unsigned kGapSymbols = 36;

constexpr unsigned extra_bits_of(unsigned symbol) {
  return std::max(symbol / 2, 1U) - 1;
}

constexpr uint32_t least_gap_of(unsigned symbol) {
  return symbol < 2 ? symbol : (2 + symbol % 2) << extra_bits_of(symbol);
}

// Calls visit(symbol, extra bits, their number) for each gap.
template <typename Visit>
void for_each_gap(Positions subset, Visit visit) {
  uint32_t next = 0;
  for (const uint32_t position : subset) {
    const uint32_t gap = position - next;
    const unsigned extra = width_of(gap >> 2);
    visit(static_cast<uint8_t>(2 * extra + (gap >> extra)), gap & low_mask(extra), extra);
    next = position + 1;
  }
}

struct GapCode {
  uint32_t least_step;
  uint16_t mask;
  uint16_t extra_bits;
};

// Symbols that no encoder writes step beyond any block.
constexpr auto kGapCodes = [] {
  std::array<GapCode, kAlphabet> codes{};
  for (unsigned symbol = 0; symbol < kAlphabet; ++symbol) {
    const auto extra = static_cast<uint16_t>(extra_bits_of(symbol));
    codes[symbol] = symbol < kGapSymbols ? GapCode{least_gap_of(symbol) + 1,
                                                   static_cast<uint16_t>(low_mask(extra)), extra}
                                         : GapCode{UINT32_MAX, 0, 0};
  }
  return codes;
}();

// Returns the last position, which is the largest.
uint64_t add_up_gaps(ByteView symbols, BitReader& extras, uint32_t* out) {
  constexpr size_t kPerPeek = 3;
  BitReader in = extras;
  uint64_t position = UINT64_MAX;
  uint64_t window = 0;
  const auto step = [&](size_t i) {
    const GapCode& code = kGapCodes[symbols[i]];
    position += code.least_step + (window & code.mask);
    window >>= code.extra_bits;
    in.position += code.extra_bits;
    out[i] = static_cast<uint32_t>(position);
  };
  size_t i = 0;
  for (; i + kPerPeek <= symbols.size(); i += kPerPeek) {
    window = in.peek();
#pragma GCC unroll 3
    for (size_t j = 0; j < kPerPeek; ++j) step(i + j);
  }
  for (window = in.peek(); i < symbols.size(); ++i) step(i);
  extras = in;
  return position;
}

// Writing a batch of positions, wanted or not, is quicker than a branch that cannot be foreseen.
template <int kBatch>
void list_set_bits(std::span<const uint64_t> bitmap, uint32_t* out) {
  static_assert(kBatch <= Scratch<uint32_t>::kSpareItems);
  uint32_t first = 0;
  for (uint64_t word : bitmap) {
    uint32_t* const end = out + std::popcount(word);
    do {
#pragma GCC unroll 8
      for (int i = 0; i < kBatch; ++i) {
        out[i] = first + std::countr_zero(word);
        word &= word - 1;
      }
      out += kBatch;
    } while (out < end);
    out = end;
    first += 64;
  }
}

Scratch<uint32_t> set_bits(std::span<const uint64_t> bitmap) {
  return with_bit_instructions([bitmap] {
    size_t count = 0;
    for (const uint64_t word : bitmap) count += std::popcount(word);
    Scratch<uint32_t> positions(count);
    if (count < bitmap.size()) {
      list_set_bits<2>(bitmap, positions.data());
    } else if (count < bitmap.size() * 3) {
      list_set_bits<4>(bitmap, positions.data());
    } else {
      list_set_bits<8>(bitmap, positions.data());
    }
    return positions;
  });
}

}  // namespace

Scratch<uint32_t> changed_positions(const Change& change) {
  Scratch<uint64_t> bitmap(divide_up(change.count(), 64));
  kernels::mark_changed(change, bitmap.data());
  return set_bits(bitmap.view());
}

Scratch<uint32_t> small_positions(const Element& element, ByteView values, unsigned exponent) {
  Scratch<uint64_t> bitmap(divide_up(element.count(values), 64));
  kernels::mark_small(element, values, uint64_t{exponent} << element.mantissa_bits, bitmap.data());
  return set_bits(bitmap.view());
}

void write_subset(Positions subset, size_t universe, Proposal& proposal) {
  proposal.out.number(subset.size());
  if (subset.empty() || subset.size() == universe) return;
  Buffer symbols(subset.size());
  Scratch<uint8_t> room(subset.size() * 2);
  const ByteView extras = with_bit_instructions([subset, &symbols, &room] {
    BitWriter out(room.data());
    uint8_t* next = symbols.data();
    for_each_gap(subset, [&](uint8_t symbol, uint64_t extra, unsigned extra_bits) {
      *next++ = symbol;
      out.put(extra, extra_bits);
    });
    return out.bytes();
  });
  write_stream(symbols.view(), proposal);
  proposal.out.blob(extras);
  proposal.nanos += nanos::kPerGap * static_cast<double>(subset.size());
}

Scratch<uint32_t> read_subset(WireReader& in, size_t universe) {
  Scratch<uint32_t> subset(read_at_most(in, universe, "number of changes"));
  if (subset.size() == 0 || subset.size() == universe) {
    std::iota(subset.data(), subset.data() + subset.size(), 0);
    return subset;
  }
  const DecodedStream stream(in, subset.size());
  BitReader extras{in.blob()};
  const uint64_t last =
      with_bit_instructions([&] { return add_up_gaps(stream.symbols(), extras, subset.data()); });
  if (last >= universe || !extras.ended_exactly()) {
    fail_damaged("a block's changes do not lie within it");
  }
  return subset;
}

double estimate_subset(Positions subset) {
  Histogram counts{};
  size_t raw_bits = 0;
  for_each_gap(subset, [&](uint8_t symbol, uint64_t /*extra*/, unsigned extra_bits) {
    ++counts[symbol];
    raw_bits += extra_bits;
  });
  return (entropy_bits(counts) + static_cast<double>(raw_bits)) / 8 +
         static_cast<double>(distinct_symbols(counts));
}

Buffer gather(const Element& element, ByteView values, Positions positions) {
  Buffer gathered(positions.size() * element.width);
  with_word(element.width, [values, positions, to = gathered.data()]<typename T>(T) {
    const size_t count = positions.size();
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      store(to + i * sizeof(T), load<T>(&values[positions[i] * sizeof(T)]));
    }
  });
  return gathered;
}

void scatter(const Element& element, ByteView gathered, Positions positions, MutableBytes values) {
  with_word(element.width, [=]<typename T>(T) {
    const size_t count = positions.size();
#pragma GCC unroll 4
    for (size_t i = 0; i < count; ++i) {
      store(&values[positions[i] * sizeof(T)], load<T>(&gathered[i * sizeof(T)]));
    }
  });
}

}  // namespace ckptfs::codec
