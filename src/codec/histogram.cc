#include "codec/histogram.h"

#include <numeric>

#include "base/error.h"

namespace ckptfs::codec {
namespace {

// Elias gamma code of value + 1.
void put_gamma(BitWriter& out, unsigned value) {
  const unsigned extra = width_of((value + 1) >> 1);
  out.put(uint64_t{1} << extra, extra + 1);
  out.put((value + 1) & low_mask(extra), extra);
}

unsigned take_gamma(BitReader& in) {
  const auto extra = static_cast<unsigned>(std::countr_zero(in.peek()));
  if (extra > 9) fail_damaged("a block's symbol table holds an overlong number");
  in.position += extra + 1;
  return static_cast<unsigned>(low_mask(extra) + in.take(extra));
}

}  // namespace

Histogram histogram_of(ByteView symbols) {
  // Separate tables keep a run of one symbol from waiting on its own counter.
  constexpr size_t kTables = 8;
  Histogram counts{};
  size_t i = 0;
  if (symbols.size() >= kTables * kAlphabet) {
    std::array<Histogram, kTables> tables{};
    for (; i + kTables <= symbols.size(); i += kTables) {
      const auto word = load<uint64_t>(symbols.data() + i);
#pragma GCC unroll 8
      for (size_t t = 0; t < kTables; ++t) ++tables[t][(word >> (8 * t)) & 0xff];
    }
    for (const Histogram& table : tables) {
      for (size_t symbol = 0; symbol < kAlphabet; ++symbol) counts[symbol] += table[symbol];
    }
  }
  for (; i < symbols.size(); ++i) ++counts[symbols[i]];
  return counts;
}

size_t distinct_symbols(const Histogram& counts) {
  return kAlphabet - static_cast<size_t>(std::ranges::count(counts, 0U));
}

double portable_log2(double x) {
  const auto pattern = std::bit_cast<uint64_t>(x);
  const auto mantissa = std::bit_cast<double>((pattern & low_mask(52)) | uint64_t{1023} << 52);
  // The series of 2 artanh(t) / ln 2.
  const double t = (mantissa - 1) / (mantissa + 1);
  const double square = t * t;
  const double series = 1 + square * (1.0 / 3 + square * (1.0 / 5 + square / 7));
  return static_cast<double>(pattern >> 52) - 1023 + 2.8853900817779268 * t * series;
}

double entropy_bits(const Histogram& counts) {
  double total = 0;
  double sum = 0;
  for (const uint32_t count : counts) {
    total += count;
    if (count > 1) sum += count * portable_log2(count);
  }
  return total == 0 ? 0 : total * portable_log2(total) - sum;
}

double estimate_symbol_bits(const Histogram& sample, size_t total) {
  constexpr double kTableBitsPerSymbol = 5;
  constexpr double kSampleBiasPerSymbol = 0.9;  // a sample looks more orderly than its source
  const double sampled = std::accumulate(sample.begin(), sample.end(), 0U);
  const auto others = static_cast<double>(distinct_symbols(sample) - 1);
  const double unseen = 1 - sampled / static_cast<double>(total);
  const double coded = (entropy_bits(sample) + others * kSampleBiasPerSymbol * unseen) / sampled;
  return std::min(8.0, coded + others * kTableBitsPerSymbol / static_cast<double>(total));
}

void write_levels(const Levels& levels, BitWriter& out) {
  const auto used = [](uint8_t level) { return level != 0; };
  int previous = 0;
  const uint8_t* next = levels.data();
  const uint8_t* const end = next + kAlphabet;
  for (const uint8_t* first = std::find_if(next, end, used); first != end;) {
    put_gamma(out, static_cast<unsigned>(first - next));
    next = std::find_if_not(first, end, used);
    put_gamma(out, static_cast<unsigned>(next - first - 1));
    for (const int level : ByteView(first, next)) {
      const int step = level - previous;
      put_gamma(out, static_cast<unsigned>(step >= 0 ? 2 * step : -2 * step - 1));
      previous = level;
    }
    first = std::find_if(next, end, used);
    out.put(first != end ? 1 : 0, 1);
  }
}

Levels read_levels(BitReader& in) {
  Levels levels{};
  int level = 0;
  size_t symbol = 0;
  do {
    symbol += take_gamma(in);
    const size_t end = symbol + take_gamma(in) + 1;
    if (end > kAlphabet) fail_damaged("a block's symbol table is too long");
    for (; symbol < end; ++symbol) {
      const auto step = static_cast<int>(take_gamma(in));
      level += step % 2 == 0 ? step / 2 : -(step + 1) / 2;
      if (level < 1 || level > 255) fail_damaged("a block's symbol table holds level {}", level);
      levels[symbol] = static_cast<uint8_t>(level);
    }
  } while (in.take(1) != 0);
  return levels;
}

}  // namespace ckptfs::codec
