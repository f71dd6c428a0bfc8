#pragma once

#include "base/wire.h"

namespace ckptfs::codec {

// The cost model: nanoseconds that each step of decoding takes. docs/codec.md has the method.
namespace nanos {
inline constexpr double kPerCopiedByte = 0.1;
inline constexpr double kPerJoinedByte = 0.09;
inline constexpr double kPerLz4Byte = 0.4;
inline constexpr double kPerZstdByte = 0.2;
inline constexpr double kPerZstdPackedByte = 1.5;
inline constexpr double kPerHuffmanTable = 15000;
inline constexpr double kPerHuffmanSymbol = 0.05;
inline constexpr double kPerHuffmanBit = 0.15;
inline constexpr double kPerAnsState = 6;
inline constexpr double kPerAnsSymbol = 1.8;
inline constexpr double kPerVectorResidualByte = 0.47;
inline constexpr double kPerPlainResidual = 4;
inline constexpr double kPerEscape = 11;
inline constexpr double kPerRow = 30;
inline constexpr double kPerGap = 1.5;
inline constexpr double kPerScatteredValue = 4;
inline constexpr double kPerScannedByte = 0.025;  // a scan takes 0.1, but serves several hops
inline constexpr double kPerSmallValue = 4;
inline constexpr double kPerNudge = 4.5;
}  // namespace nanos

// The exchange rate between the two aims: a slower coding must save this much to be chosen.
inline constexpr double kBytesPerNano = 0.01;

// A payload in the making, and the modelled work of decoding it.
struct Proposal {
  WireWriter out;
  double nanos = 0;

  size_t size() const { return out.bytes().size(); }
  // Of two proposals for the same data, the one with less is better.
  double burden() const { return static_cast<double>(size()) + nanos * kBytesPerNano; }

  void append(const Proposal& part) {
    out.raw(part.out.bytes());
    nanos += part.nanos;
  }
  void keep_better(Proposal other) {
    if (other.burden() < burden()) *this = std::move(other);
  }
};

// Reads a number, and throws a damage error if it exceeds `most`.
size_t read_at_most(WireReader& in, uint64_t most, std::string_view what);

}  // namespace ckptfs::codec
