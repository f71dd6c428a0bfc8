#include "codec/residuals.h"

#include "base/error.h"
#include "codec/codec.h"
#include "codec/dense.h"
#include "codec/kernels.h"
#include "codec/stream.h"

namespace ckptfs::codec {
namespace {

constexpr uint64_t kFollowsExponent = 1;
constexpr uint64_t kHasRowScales = 2;
constexpr uint64_t kHasZeroBits = 4;
constexpr uint64_t kHasEscapes = 8;

void write_plan(const ResidualPlan& plan, bool has_escapes, Proposal& proposal) {
  const ResidualRule& rule = plan.rule;
  proposal.out.number((rule.follows_exponent ? kFollowsExponent : 0) |
                      (plan.rows.length != 0 ? kHasRowScales : 0) |
                      (rule.zero_bits != 0 ? kHasZeroBits : 0) | (has_escapes ? kHasEscapes : 0));
  proposal.out.number(rule.scale);
  proposal.out.number(rule.max_shift);
  if (rule.zero_bits != 0) proposal.out.number(rule.zero_bits);
  if (plan.rows.length == 0) return;
  write_rows(plan.rows, proposal.out);
  write_stream(plan.row_scales, proposal);
  proposal.nanos += nanos::kPerRow * static_cast<double>(plan.row_scales.size());
}

ResidualPlan read_plan(const Element& element, uint64_t flags, WireReader& in, size_t count) {
  ResidualPlan plan{{element, (flags & kFollowsExponent) != 0}};
  plan.rule.scale = static_cast<int>(read_at_most(in, kLargestScale, "scale"));
  plan.rule.max_shift =
      static_cast<int>(read_at_most(in, ResidualRule::shift_limit(element.width), "shift"));
  if ((flags & kHasZeroBits) != 0) {
    plan.rule.zero_bits = static_cast<unsigned>(read_at_most(in, element.bits() - 1, "zero bits"));
  }
  if ((flags & kHasRowScales) != 0) {
    plan.rows = read_rows(in);
    const DecodedStream scales(in, plan.rows.count(count));
    plan.row_scales.assign(scales.symbols().begin(), scales.symbols().end());
  }
  return plan;
}

// Calls visit(rule, begin, end) for each range of values that share a scale.
template <typename Visit>
void for_each_scale(const ResidualPlan& plan, size_t count, Visit visit) {
  ResidualRule rule = plan.rule;
  if (plan.rows.length == 0) visit(rule, 0, count);
  for (size_t row = 0; row < plan.row_scales.size(); ++row) {
    rule.scale = plan.rule.scale + plan.row_scales[row];
    visit(rule, plan.rows.begin(row), plan.rows.end(row, count));
  }
}

// Calls visit(first, count). Escapes come in runs where a row of zeros gets its first values.
template <typename Visit>
void for_each_escape_run(ByteView symbols, Visit visit) {
  static_assert(kEscape == 0);
  const std::string_view text = text_of(symbols);
  for (size_t first = text.find('\0'); first != text.npos;) {
    size_t end = first + 1;
    while (end + 8 <= text.size() && load<uint64_t>(&symbols[end]) == 0) end += 8;
    while (end < text.size() && symbols[end] == kEscape) ++end;
    visit(first, end - first);
    first = text.find('\0', end);
  }
}

template <typename T>
BitWriter pack_low_bits(BitWriter out, const ResidualArrays arrays, size_t count) {
  constexpr size_t kPerFlush = sizeof(T) <= 2 ? 6 : 8 / sizeof(T);
  const auto add = [&](size_t i) {
    out.add(load<T>(arrays.low_bits + i * sizeof(T)), arrays.shifts[i]);
  };
  size_t i = 0;
  for (; i + kPerFlush <= count; i += kPerFlush) {
#pragma GCC unroll 6
    for (size_t j = 0; j < kPerFlush; ++j) add(i + j);
    out.flush();
  }
  for (; i < count; ++i) add(i);
  out.flush();
  return out;
}

// Fills `symbols`, and returns the low bits, which it packs into `room`.
ByteView subtract_all(const Change& change, const ResidualPlan& plan, uint8_t* symbols,
                      uint8_t* room) {
  constexpr size_t kChunk = 2048;  // keeps the unpacked bits in the first-level cache
  const size_t width = change.element.width;
  std::array<uint8_t, kChunk> shifts;
  std::array<uint8_t, kChunk * 8> low_bits;
  BitWriter out(room);
  for_each_scale(plan, change.count(), [&](const ResidualRule& rule, size_t begin, size_t end) {
    for (; begin < end; begin += kChunk) {
      const size_t count = std::min(kChunk, end - begin);
      const ResidualArrays arrays{symbols + begin, shifts.data(), low_bits.data()};
      kernels::subtract(rule, change.values.subspan(begin * width, count * width),
                        change.base.subspan(begin * width, count * width), arrays);
      out = with_word(change.element.width, [&]<typename T>(T) {
        return with_bit_instructions([=] { return pack_low_bits<T>(out, arrays, count); });
      });
    }
  });
  return out.bytes();
}

void apply_escapes(const Element& element, ByteView symbols, WireReader& in, MutableBytes values) {
  const size_t count = read_at_most(in, symbols.size() - 1, "escape count") + 1;
  Buffer escaped(count * element.width);
  read_dense(element, in, escaped.span());
  size_t used = 0;
  for_each_escape_run(symbols, [&](size_t first, size_t run) {
    if (run > count - used)
      fail_damaged("a block has more escapes than its {} whole values", count);
    copy_bytes(escaped.view().subspan(used * element.width, run * element.width),
               &values[first * element.width]);
    used += run;
  });
}

}  // namespace

void write_rows(const Rows& rows, WireWriter& out) {
  out.number(rows.length - 1);
  out.number(rows.first_column);
}

Rows read_rows(WireReader& in) {
  const size_t last_column = read_at_most(in, kBlockElements - 1, "row length");
  return {last_column + 1, read_at_most(in, last_column, "first column")};
}

void write_residuals(const Change& change, const ResidualPlan& plan, Proposal& proposal) {
  const Element& element = change.element;
  Buffer symbols(change.count());
  // A shift leaves an eighth of the value or more out, which is room for the writer's last word.
  Buffer room(std::max<size_t>(change.values.size(), 128));
  const ByteView low_bits = subtract_all(change, plan, symbols.data(), room.data());
  Bytes escaped;
  for_each_escape_run(symbols.view(), [&](size_t first, size_t run) {
    const ByteView values = change.values.subspan(first * element.width, run * element.width);
    escaped.insert(escaped.end(), values.begin(), values.end());
  });

  write_plan(plan, !escaped.empty(), proposal);
  write_stream(symbols.view(), proposal);
  proposal.out.blob(low_bits);
  const bool vectorized = element.width == 2 || element.width == 4;
  proposal.nanos +=
      (vectorized ? nanos::kPerVectorResidualByte * element.width : nanos::kPerPlainResidual) *
      static_cast<double>(change.count());
  if (escaped.empty()) return;
  proposal.out.number(element.count(escaped) - 1);
  proposal.append(propose_dense(element, escaped));
  proposal.nanos += nanos::kPerEscape * static_cast<double>(element.count(escaped));
}

void apply_residuals(const Element& element, WireReader& in, MutableBytes values) {
  const size_t count = element.count(values);
  const uint64_t flags = read_at_most(in, 2 * kHasEscapes - 1, "residual flags");
  const ResidualPlan plan = read_plan(element, flags, in, count);
  const DecodedStream stream(in, count);
  BitReader low_bits{in.blob()};
  for_each_scale(plan, count, [&](const ResidualRule& rule, size_t begin, size_t end) {
    kernels::add(rule, &stream.symbols()[begin], low_bits,
                 values.subspan(begin * element.width, (end - begin) * element.width));
  });
  if (!low_bits.ended_exactly()) fail_damaged("a block's low bits do not fit its base");
  if ((flags & kHasEscapes) != 0) apply_escapes(element, stream.symbols(), in, values);
}

}  // namespace ckptfs::codec
