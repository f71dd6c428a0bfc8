#include "codec/prediction.h"

#include <cmath>

#include "base/error.h"
#include "codec/cast.h"
#include "codec/delta.h"

namespace ckptfs::codec {
namespace {

uint32_t bf16_as_f32(uint32_t bits) {
  return bits << 16;
}

// No step makes or reads an f32 denormal.
uint32_t f16_as_f32(uint32_t bits) {
  const auto magnitude = static_cast<int32_t>(bits & 0x7fff);
  const auto tiny = std::bit_cast<uint32_t>(static_cast<float>(magnitude) * 0x1p-24F);
  const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224 << 23 : 112 << 23);
  const uint32_t is_tiny = magnitude < 0x400 ? ~0U : 0;
  return (bits & 0x8000) << 16 | (tiny & is_tiny) | (normal & ~is_tiny);
}

template <uint32_t (*Widen)(uint32_t)>
void widen_halves(const uint8_t* from, size_t step, std::span<float> out) {
  size_t done = 0;
  for (std::array<uint16_t, 32> group; step == 1 && done + group.size() <= out.size();
       done += group.size()) {
    group = load<decltype(group)>(from + done * 2);
    for (size_t i = 0; i < group.size(); ++i) out[done + i] = std::bit_cast<float>(Widen(group[i]));
  }
  for (; done < out.size(); ++done) {
    out[done] = std::bit_cast<float>(Widen(load<uint16_t>(from + done * step * 2)));
  }
}

}  // namespace

bool is_predictable(const BlockShape& shape) {
  constexpr uint64_t kFewestColumns = 16;
  return (shape.dtype == DType::f32 || shape.dtype == DType::bf16 || shape.dtype == DType::f16) &&
         shape.row_elements >= kFewestColumns && shape.row_elements <= kBlockElements / 4;
}

Grid sample_grid(const Update& update, size_t most_rows, size_t most_columns) {
  const size_t length = update.shape.row_elements;
  const size_t rows = std::min(most_rows, update.whole_rows());
  const size_t columns = std::min(most_columns, length);
  return {update.head(), rows, columns, update.whole_rows() / std::max<size_t>(rows, 1) * length,
          length / columns};
}

void widen(DType dtype, ByteView values, size_t first, size_t step, std::span<float> out) {
  const uint8_t* from = values.data() + first * size_of(dtype);
  if (dtype == DType::bf16) return widen_halves<bf16_as_f32>(from, step, out);
  if (dtype == DType::f16) return widen_halves<f16_as_f32>(from, step, out);
  if (dtype != DType::f32) fail_damaged("{} values cannot be predicted", name_of(dtype));
  if (step == 1) {
    std::memcpy(out.data(), from, out.size_bytes());
  } else {
    for (size_t i = 0; i < out.size(); ++i) out[i] = load<float>(from + i * step * sizeof(float));
  }
}

void narrow(DType dtype, std::span<const float> wide, MutableBytes block, size_t first) {
  const ByteView bytes(reinterpret_cast<const uint8_t*>(wide.data()), wide.size_bytes());
  const MutableBytes out = block.subspan(first * size_of(dtype), wide.size() * size_of(dtype));
  if (dtype == DType::f32) {
    copy_bytes(bytes, out.data());
  } else {
    narrow_from_f32(dtype, bytes, out);
  }
}

void take_where(const MaskGroup& masks, const FloatGroup& from, FloatGroup& __restrict to) {
  for (size_t i = 0; i < kPredictionGroup; ++i) {
    to[i] = std::bit_cast<float>((std::bit_cast<uint32_t>(from[i]) & masks[i]) |
                                 (std::bit_cast<uint32_t>(to[i]) & ~masks[i]));
  }
}

Spacing::Spacing(DType dtype)
    : relative_(std::ldexp(1.0, -static_cast<int>(element_of(dtype).mantissa_bits))),
      least_(relative_ * (dtype == DType::f16 ? 0x1p-14 : 0x1p-126)) {}

std::optional<Encoded> finish_prediction(Coding coding, Proposal proposal, const Update& update,
                                         ByteView predicted) {
  auto cost = 1 + static_cast<uint32_t>(proposal.nanos / 1000);
  if (!same_bytes(predicted, update.values)) {
    const std::optional<Encoded> rest = encode_delta(update.shape, update.values, predicted);
    if (!rest) return std::nullopt;
    proposal.out.number(static_cast<uint8_t>(rest->coding));
    proposal.out.raw(rest->payload);
    cost += rest->cost;
  }
  return Encoded{coding, proposal.out.take(), cost};
}

void correct_prediction(DType dtype, WireReader& in, MutableBytes block) {
  if (!in.done()) apply_delta(coding_from_number(in.number()), element_of(dtype), in, block);
}

}  // namespace ckptfs::codec
