#include "codec/ans.h"

#include <cmath>

#include "base/error.h"
#include "codec/element.h"

namespace ckptfs::codec {
namespace {

constexpr unsigned kFewestStateBits = 5;
constexpr unsigned kMostStateBits = 12;
constexpr size_t kMostStates = size_t{1} << kMostStateBits;
constexpr size_t kCoders = 4;  // take turns, so that their look-ups overlap

// A count is only good to about its square root, so that root is what the table stores.
Levels root_levels(const Histogram& counts) {
  const double scale = std::min(0.25, 16384.0 / std::ranges::max(counts));
  Levels levels{};
  for (size_t symbol = 0; symbol < kAlphabet; ++symbol) {
    if (counts[symbol] == 0) continue;
    levels[symbol] =
        static_cast<uint8_t>(std::max(std::lround(std::sqrt(counts[symbol] * scale)), 1L));
  }
  return levels;
}

// How many states each symbol gets.
Histogram share_states(const Levels& levels, unsigned state_bits) {
  const uint32_t states = 1U << state_bits;
  uint32_t weight_left = 0;
  uint32_t symbols_left = 0;
  for (const uint32_t level : levels) {
    weight_left += level * level;
    symbols_left += level != 0 ? 1 : 0;
  }
  if (symbols_left > states) fail_damaged("a block's ANS table has more symbols than states");

  // Symbols too rare for a state of their own are served first, at the cost of all the others.
  Histogram shares{};
  const uint32_t total_weight = weight_left;
  uint32_t states_left = states;
  for (const bool rare : {true, false}) {
    for (size_t symbol = 0; symbol < kAlphabet; ++symbol) {
      const uint32_t weight = uint32_t{levels[symbol]} * levels[symbol];
      if (weight == 0 || (weight * states < total_weight) != rare) continue;
      const uint32_t fair = rare ? 1 : (weight * states_left + weight_left / 2) / weight_left;
      shares[symbol] = std::clamp(fair, 1U, states_left - --symbols_left);
      states_left -= shares[symbol];
      weight_left -= weight;
    }
  }
  return shares;
}

// The symbol of each state. The stride is odd, so it visits them all.
void spread_symbols(const Histogram& shares, unsigned state_bits, uint8_t* symbol_of) {
  const size_t stride = (size_t{0x9e37} >> (16 - state_bits)) | 1;
  size_t state = 0;
  for (size_t symbol = 0; symbol < kAlphabet; ++symbol) {
    for (uint32_t left = shares[symbol]; left > 0; --left) {
      symbol_of[state] = static_cast<uint8_t>(symbol);
      state = (state + stride) & low_mask(state_bits);
    }
  }
}

// The decoder reads forwards, so the encoder runs backwards. Each of `steps` gets the bits to read
// after its symbol, above four bits that count them. Returns the states to start from.
std::array<uint32_t, kCoders> run_backwards(ByteView symbols, const Histogram& shares,
                                            unsigned state_bits, uint16_t* steps) {
  const uint32_t states = 1U << state_bits;
  std::array<uint8_t, kMostStates> symbol_of;
  spread_symbols(shares, state_bits, symbol_of.data());
  Histogram first{};
  Histogram bits_bias{};
  for (uint32_t symbol = 0, sum = 0; symbol < kAlphabet; sum += shares[symbol++]) {
    first[symbol] = sum;
    // States below shares << most_bits give one bit less, which the sum shows as a borrow.
    const uint32_t most_bits = state_bits + 1 - width_of(shares[symbol]);
    bits_bias[symbol] = (most_bits << 16) - (shares[symbol] << most_bits);
  }
  std::array<uint16_t, kMostStates> by_symbol;
  Histogram next = first;
  for (uint32_t state = 0; state < states; ++state) {
    by_symbol[next[symbol_of[state]]++] = static_cast<uint16_t>(state);
  }

  std::array<uint32_t, kCoders> coders{};
  const auto step = [&](uint32_t& coder, size_t i) {
    const uint8_t symbol = symbols[i];
    const uint32_t x = coder + states;
    const uint32_t bits = (x + bits_bias[symbol]) >> 16;
    steps[i] = static_cast<uint16_t>((x & low_mask(bits)) << 4 | bits);
    coder = by_symbol[first[symbol] + (x >> bits) - shares[symbol]];
  };
  size_t i = symbols.size();
  for (; i % kCoders != 0; --i) step(coders[(i - 1) % kCoders], i - 1);
  for (; i > 0; i -= kCoders) {
#pragma GCC unroll 4
    for (size_t j = 0; j < kCoders; ++j) step(coders[j], i - kCoders + j);
  }
  return coders;
}

struct Transition {
  uint8_t bits;
  uint8_t symbol;
  uint16_t next;  // before the bits are added
};

BitReader run_forwards(BitReader in, const Histogram& shares, unsigned state_bits,
                       MutableBytes symbols) {
  const uint32_t states = 1U << state_bits;
  std::array<uint8_t, kMostStates> symbol_of;
  spread_symbols(shares, state_bits, symbol_of.data());
  std::array<Transition, kMostStates> table;
  Histogram next = shares;
  for (uint32_t state = 0; state < states; ++state) {
    const uint32_t x = next[symbol_of[state]]++;
    const unsigned bits = state_bits + 1 - width_of(x);
    table[state] = {static_cast<uint8_t>(bits), symbol_of[state],
                    static_cast<uint16_t>((x << bits) - states)};
  }

  std::array<uint64_t, kCoders> coders{};
#pragma GCC unroll 4
  for (uint64_t& coder : coders) coder = in.take(state_bits);
  uint64_t window = 0;
  const auto step = [&](uint64_t& coder, size_t index) {
    const Transition& transition = table[coder];
    const unsigned bits = transition.bits;
    coder = transition.next + (window & low_mask(bits));
    window >>= bits;
    in.position += bits;
    symbols[index] = transition.symbol;
  };
  size_t i = 0;
  for (; i + kCoders <= symbols.size(); i += kCoders) {
    window = in.peek();
#pragma GCC unroll 4
    for (size_t j = 0; j < kCoders; ++j) step(coders[j], i + j);
  }
  window = in.peek();
#pragma GCC unroll 4
  for (size_t j = 0; j < kCoders; ++j) {
    if (i + j < symbols.size()) step(coders[j], i + j);
  }
  return in;
}

}  // namespace

void write_ans(ByteView symbols, const Histogram& counts, Proposal& proposal) {
  const unsigned state_bits =
      std::clamp(std::max(width_of(symbols.size() / 8), width_of(distinct_symbols(counts)) + 2),
                 kFewestStateBits, kMostStateBits);
  const Levels levels = root_levels(counts);
  const Histogram shares = share_states(levels, state_bits);
  Scratch<uint16_t> steps(symbols.size());
  Scratch<uint8_t> bytes(kMostLevelsBytes + symbols.size() * kMostStateBits / 8);
  BitWriter header(bytes.data());
  header.put(state_bits - kFewestStateBits, 3);
  write_levels(levels, header);
  proposal.out.blob(with_bit_instructions([&, symbols, state_bits] {
    BitWriter out = header;
    for (const uint32_t coder : run_backwards(symbols, shares, state_bits, steps.data())) {
      out.put(coder, state_bits);
    }
    for (const uint16_t step : steps.view()) out.put(step >> 4, step & 15);
    return out.bytes();
  }));
  proposal.nanos += nanos::kPerAnsState * (1 << state_bits) +
                    nanos::kPerAnsSymbol * static_cast<double>(symbols.size());
}

void read_ans(WireReader& in, MutableBytes symbols) {
  BitReader bits{in.blob()};
  const auto state_bits = static_cast<unsigned>(kFewestStateBits + bits.take(3));
  const Histogram shares = share_states(read_levels(bits), state_bits);
  const BitReader rest = with_bit_instructions(
      [=, &shares] { return run_forwards(bits, shares, state_bits, symbols); });
  if (!rest.ended_exactly()) fail_damaged("a block's ANS codes do not end where they should");
}

}  // namespace ckptfs::codec
