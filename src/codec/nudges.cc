#include "codec/nudges.h"

#include "base/error.h"
#include "codec/histogram.h"

namespace ckptfs::codec {
namespace {

constexpr unsigned kMostRiceBits = 18;

size_t unary_bits(Positions ranks, unsigned rice_bits) {
  size_t bits = ranks.size();
  uint32_t next = 0;
  for (const uint32_t rank : ranks) {
    bits += (rank - next) >> rice_bits;
    next = rank + 1;
  }
  return bits;
}

// The best number lies at the logarithm of the mean gap, or one below it.
unsigned choose_rice_bits(Positions ranks) {
  const unsigned bits = std::max(width_of(ranks.back() / ranks.size() / 2), 1U);
  return unary_bits(ranks, bits) + ranks.size() < unary_bits(ranks, bits - 1) ? bits : bits - 1;
}

// Calls visit(rank, up) for each nudge.
template <typename Visit>
void for_each_nudge(WireReader& in, size_t universe, Visit visit) {
  const ByteView unary = in.blob();
  if (unary.empty()) return;
  const auto rice_bits = static_cast<unsigned>(read_at_most(in, kMostRiceBits, "gap width"));
  const ByteView field_bytes = in.blob();
  const bool fits = with_bit_instructions([=] {
    constexpr size_t kBitsPerPeek = 56;
    BitReader fields{field_bytes};
    uint64_t count = 0;
    uint64_t low_sum = 0;
    for (BitReader ones{unary}; ones.position < unary.size() * 8; ones.position += kBitsPerPeek) {
      for (uint64_t word = ones.peek() & low_mask(kBitsPerPeek); word != 0; word &= word - 1) {
        const uint64_t zeros = ones.position + std::countr_zero(word) - count;
        const uint64_t field = fields.take(rice_bits + 1);
        low_sum += field >> 1;
        const uint64_t rank = (zeros << rice_bits) + low_sum + count++;
        if (rank >= universe) return false;
        visit(static_cast<uint32_t>(rank), field & 1);
      }
    }
    return fields.ended_exactly();
  });
  if (!fits) fail_damaged("a block's nudges do not lie within it");
}

template <typename T>
T nudge(uint8_t* at, uint64_t unit, uint64_t up) {
  const auto value = static_cast<T>(load<T>(at) + (2 * up - 1) * unit);
  store(at, value);
  return value;
}

}  // namespace

Proposal NudgeWriter::proposal() const {
  Proposal proposal{.nanos = nanos::kPerNudge * static_cast<double>(ranks_.size())};
  if (ranks_.empty()) {
    proposal.out.blob({});
    return proposal;
  }
  const unsigned rice_bits = choose_rice_bits(ranks_);
  Bytes unary(divide_up(unary_bits(ranks_, rice_bits), 8));
  Scratch<uint8_t> room(divide_up(ranks_.size() * (rice_bits + 1), 8));
  BitWriter fields(room.data());
  size_t bit = 0;
  for (size_t i = 0, next = 0; i < ranks_.size(); next = ranks_[i++] + 1, ++bit) {
    const size_t gap = ranks_[i] - next;
    bit += gap >> rice_bits;
    unary[bit / 8] |= 1U << bit % 8;
    fields.put((gap & low_mask(rice_bits)) << 1 | ups_[i], rice_bits + 1);
  }
  proposal.out.blob(unary);
  proposal.out.number(rice_bits);
  proposal.out.blob(fields.bytes());
  return proposal;
}

double NudgeWriter::burden_as_pick() const {
  constexpr double kHeaderBytes = 24;
  constexpr double kNanosEach =
      2 * nanos::kPerAnsSymbol + nanos::kPerGap + nanos::kPerScatteredValue;
  const auto ups = static_cast<uint32_t>(std::ranges::count(ups_, 1));
  const Histogram directions{ups, static_cast<uint32_t>(ups_.size()) - ups};
  return kHeaderBytes + estimate_subset(ranks_) + entropy_bits(directions) / 8 +
         kNanosEach * kBytesPerNano * static_cast<double>(ranks_.size());
}

void apply_nudges(WireReader& in, const NudgeTarget& target, Positions candidates) {
  with_word(target.element.width, [&]<typename T>(T) {
    for_each_nudge(in, candidates.size(), [target, candidates](uint32_t rank, uint64_t up) {
      nudge<T>(&target.values[candidates[rank] * sizeof(T)], target.unit, up);
    });
  });
}

void apply_nudges(WireReader& in, const NudgeTarget& target, SmallValues& small) {
  with_word(target.element.width, [&]<typename T>(T) {
    for_each_nudge(in, target.values.size() / sizeof(T),
                   [target, &small, limit = small.limit()](uint32_t index, uint64_t up) {
                     const T value = nudge<T>(&target.values[index * sizeof(T)], target.unit, up);
                     if (is_small(target.element, value, limit)) small.add(index);
                   });
  });
}

}  // namespace ckptfs::codec
