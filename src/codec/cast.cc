#include "codec/cast.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "codec/proposal.h"

namespace ckptfs::codec {
namespace {

constexpr size_t kWideBytes = 4;
constexpr size_t kNarrowBytes = 2;
constexpr uint32_t kF32Magnitude = 0x7fffffff;
constexpr uint32_t kF32Infinity = 0x7f800000;
constexpr double kCastNanosPerValue = 0.4;

// Integer arithmetic only, so no rounding mode or denormal setting can matter.
uint32_t shift_rounding(uint32_t value, unsigned shift) {
  return (value + (1U << (shift - 1)) - 1 + (value >> shift & 1)) >> shift;
}

uint16_t round_to_bf16(uint32_t bits) {
  return (bits & kF32Magnitude) > kF32Infinity ? 0x7fc0 : shift_rounding(bits, 16);
}

uint16_t round_to_f16(uint32_t bits) {
  constexpr uint32_t kBiasGap = 127 - 15;
  const uint32_t sign = bits >> 16 & 0x8000;
  const uint32_t magnitude = bits & kF32Magnitude;
  const uint32_t exponent = magnitude >> 23;
  if (magnitude > kF32Infinity) return sign | 0x7e00;
  if (exponent > kBiasGap) {
    return sign | std::min(0x7c00U, shift_rounding(magnitude - (kBiasGap << 23), 13));
  }
  if (exponent < kBiasGap - 11) return sign;
  return sign | shift_rounding((magnitude & 0x7fffff) | 0x800000, kBiasGap + 14 - exponent);
}

// Groups of a fixed size are what the compiler vectorizes.
template <uint16_t (*Round)(uint32_t)>
void narrow_each(const uint8_t* from, uint8_t* to, size_t count) {
  constexpr size_t kGroup = 32;
  size_t done = 0;
  for (; done + kGroup <= count; done += kGroup) {
    std::array<uint16_t, kGroup> narrow;
    for (size_t i = 0; i < kGroup; ++i) {
      narrow[i] = Round(load<uint32_t>(from + (done + i) * kWideBytes));
    }
    store(to + done * kNarrowBytes, narrow);
  }
  for (; done < count; ++done) {
    store(to + done * kNarrowBytes, Round(load<uint32_t>(from + done * kWideBytes)));
  }
}

void cast_piece(DType dtype, ByteView wide, size_t first, MutableBytes out) {
  narrow_from_f32(dtype, wide.subspan(first * kWideBytes, out.size() / kNarrowBytes * kWideBytes),
                  out);
}

}  // namespace

void narrow_from_f32(DType dtype, ByteView values, MutableBytes out) {
  const size_t count = values.size() / kWideBytes;
  if (dtype == DType::bf16) return narrow_each<round_to_bf16>(values.data(), out.data(), count);
  if (dtype == DType::f16) return narrow_each<round_to_f16>(values.data(), out.data(), count);
  fail_damaged("there is no cast from f32 to {}", name_of(dtype));
}

std::optional<Encoded> encode_cast(DType dtype, ByteView block, const CastSource& source) {
  const size_t count = block.size() / kNarrowBytes;
  Buffer predicted;
  predicted.resize(block.size());
  size_t head = std::min(count, source.base.size() / kWideBytes - source.base_first);
  cast_piece(dtype, source.base, source.base_first, predicted.span().first(head * kNarrowBytes));
  size_t tail = 0;
  if (!source.extra.empty()) {
    // A partition's piece of a tensor can end before its block does.
    const ByteView cast = predicted.view().first(head * kNarrowBytes);
    const size_t agreed = (std::ranges::mismatch(cast, block).in1 - cast.begin()) / kNarrowBytes;
    tail = std::min(count - agreed, source.extra_end);
    head = std::min(head, count - tail);
    cast_piece(dtype, source.extra, source.extra_end - tail,
               predicted.span().last(tail * kNarrowBytes));
  }

  WireWriter out;
  for (const size_t field : {source.base_first, head, source.extra_end - tail, tail}) {
    out.number(field);
  }
  auto cost = static_cast<uint32_t>(1 + kCastNanosPerValue * static_cast<double>(count) / 1000);
  if (!same_bytes(predicted.view(), block)) {
    const std::optional<Encoded> rest = encode_delta({.dtype = dtype}, block, predicted.view());
    if (!rest) return std::nullopt;
    out.number(static_cast<uint8_t>(rest->coding));
    out.blob(rest->payload);
    cost += rest->cost;
  }
  return Encoded{Coding::cast, out.take(), cost};
}

void decode_cast(DType dtype, ByteView payload, ByteView base, ByteView extra, MutableBytes block) {
  if (size_of(dtype) != kNarrowBytes || block.size() % kNarrowBytes != 0) {
    fail_damaged("a cast must give 16-bit values");
  }
  WireReader in(payload);
  size_t left = block.size() / kNarrowBytes;
  const auto read_piece = [&](ByteView wide) {
    const size_t first = read_at_most(in, wide.size() / kWideBytes, "a cast's offset");
    const size_t count =
        read_at_most(in, std::min(left, wide.size() / kWideBytes - first), "a cast's length");
    left -= count;
    return std::pair(first, count * kNarrowBytes);
  };
  const auto [base_first, head_bytes] = read_piece(base);
  const auto [extra_first, tail_bytes] = read_piece(extra);
  cast_piece(dtype, base, base_first, block.first(head_bytes));
  std::ranges::fill(block.subspan(head_bytes, left * kNarrowBytes), 0);
  cast_piece(dtype, extra, extra_first, block.last(tail_bytes));
  if (in.done()) return;
  const Coding coding = coding_from_number(in.number());
  if (coding != Coding::sparse_delta && coding != Coding::dense_delta) {
    fail_damaged("a cast cannot be corrected by a {} block", name_of(coding));
  }
  decode(coding, dtype, in.blob(), block);
  if (!in.done()) fail_damaged("a cast has bytes left over");
}

}  // namespace ckptfs::codec
