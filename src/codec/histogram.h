#pragma once

// Symbol statistics, and the compact table in which both entropy coders store theirs.

#include <array>

#include "codec/bits.h"

namespace ckptfs::codec {

inline constexpr size_t kAlphabet = 256;
using Histogram = std::array<uint32_t, kAlphabet>;

Histogram histogram_of(ByteView symbols);
size_t distinct_symbols(const Histogram& counts);

// Within 0.0001 of log2(x), and equal on every machine, which the C library's is not.
double portable_log2(double x);
// The bits that an ideal coder needs for all the counted symbols.
double entropy_bits(const Histogram& counts);
// The bits per symbol, table included, for `total` symbols of which `sample` counts some.
double estimate_symbol_bits(const Histogram& sample, size_t total);

// One small number for each symbol; 0 for a symbol that does not occur.
using Levels = std::array<uint8_t, kAlphabet>;
inline constexpr size_t kMostLevelsBytes = 1024;

void write_levels(const Levels& levels, BitWriter& out);
Levels read_levels(BitReader& in);

}  // namespace ckptfs::codec
