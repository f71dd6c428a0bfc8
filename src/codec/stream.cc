#include "codec/stream.h"

#include "codec/ans.h"
#include "codec/huffman.h"
#include "codec/lz.h"
#include "codec/sample.h"

namespace ckptfs::codec {
namespace {

// The numbers are part of the store format.
enum StreamKind : uint8_t { kPlain = 0, kConstant = 1, kHuffman = 2, kAns = 3, kZstd = 4 };

// Below this, making the Huffman decoder's table takes longer than it saves.
constexpr size_t kShortestHuffmanStream = 8192;
// Whole-bit codes waste about 0.03 bits a symbol, and far more once one symbol dominates. Beyond
// this much, the slower ANS is worth its time.
constexpr double kMostWastedBits = nanos::kPerAnsSymbol * kBytesPerNano * 8;
// Symbols that would shrink less than this are not worth decoding.
constexpr double kMostCodedBits = 7.85;

// Spares most mantissa bytes a full count.
bool looks_like_noise(ByteView symbols) {
  if (symbols.size() < kShortestHuffmanStream) return false;
  Histogram sample{};
  for_each_sampled(symbols.size(), [&](size_t index) { ++sample[symbols[index]]; });
  return estimate_symbol_bits(sample, symbols.size()) > kMostCodedBits + 0.05;
}

bool try_huffman(ByteView symbols, const Histogram& counts, double ideal_bits, Proposal& proposal) {
  if (symbols.size() < kShortestHuffmanStream) return false;
  const Levels lengths = huffman_lengths(counts);
  const double bits = huffman_bits(counts, lengths);
  const auto count = static_cast<double>(symbols.size());
  if (bits > ideal_bits + kMostWastedBits * count) return false;
  proposal.out.number(kHuffman);
  write_huffman(symbols, lengths, proposal.out);
  proposal.nanos +=
      nanos::kPerHuffmanTable + nanos::kPerHuffmanSymbol * count + nanos::kPerHuffmanBit * bits;
  return true;
}

bool try_entropy_coding(ByteView symbols, Proposal& proposal) {
  const Histogram counts = histogram_of(symbols);
  if (counts[symbols[0]] == symbols.size()) {
    proposal.out.number(kConstant);
    proposal.out.raw(symbols.first(1));
    proposal.nanos += nanos::kPerCopiedByte / 2 * static_cast<double>(symbols.size());
    return true;
  }
  const double ideal_bits = entropy_bits(counts);
  if (ideal_bits > kMostCodedBits * static_cast<double>(symbols.size())) return false;
  if (try_huffman(symbols, counts, ideal_bits, proposal)) return true;
  Proposal coded;
  coded.out.number(kAns);
  write_ans(symbols, counts, coded);
  if (coded.size() > symbols.size()) return false;
  proposal.append(coded);
  return true;
}

}  // namespace

void write_stream(ByteView symbols, Proposal& proposal) {
  if (!looks_like_noise(symbols) && try_entropy_coding(symbols, proposal)) return;
  proposal.out.number(kPlain);
  proposal.out.raw(symbols);
}

double whole_bit_penalty(const Histogram& sample, size_t total) {
  if (total < kShortestHuffmanStream || distinct_symbols(sample) < 2) return 0;
  const double wasted = huffman_bits(sample, huffman_lengths(sample)) - entropy_bits(sample);
  return std::min(wasted / static_cast<double>(kSampleSize), kMostWastedBits);
}

void write_repetitive_stream(ByteView symbols, Proposal& proposal) {
  constexpr size_t kSmallestFrame = 16;
  Proposal best;
  write_stream(symbols, best);
  if (best.size() > kSmallestFrame) {
    Proposal matched;
    matched.out.number(kZstd);
    write_zstd(symbols, {}, matched);
    best.keep_better(std::move(matched));
  }
  proposal.append(best);
}

DecodedStream::DecodedStream(WireReader& in, size_t count) {
  const size_t kind = read_at_most(in, kZstd, "stream kind");
  if (kind == kPlain) {
    symbols_ = in.raw(count);
    return;
  }
  storage_ = Buffer(count);
  symbols_ = storage_.view();
  if (kind == kConstant) std::memset(storage_.data(), in.raw(1)[0], count);
  if (kind == kHuffman) read_huffman(in, storage_.span());
  if (kind == kAns) read_ans(in, storage_.span());
  if (kind == kZstd) read_zstd(in, {}, storage_.span());
}

}  // namespace ckptfs::codec
