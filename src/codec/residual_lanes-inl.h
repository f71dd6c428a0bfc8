// The vector form of residual_rule.h. A part of kernels.cc, included once for each target.

// Byte look-ups and lane shifts work within each 128 bits of a vector, so tables are repeated.
template <typename D>
HWY_INLINE hn::Vec<D> byte_table(D d, const uint8_t* table) {
  return hn::BitCast(d, hn::LoadDup128(hn::Repartition<uint8_t, D>(), table));
}

// ResidualRule for one vector of 16-bit or 32-bit values.
template <typename T>
struct RuleLanes {
  using D = Wide<T>;
  using V = hn::Vec<D>;

  explicit RuleLanes(const ResidualRule& rule)
      : sign(splat(D(), rule.element.sign_mask)),
        exponent_mask(splat(D(), rule.exponent_mask())),
        scale(splat(D(), rule.scale)),
        max_shift(splat(D(), rule.max_shift)),
        mantissa_bits(static_cast<int>(rule.element.mantissa_bits)),
        zero_bits(static_cast<int>(rule.zero_bits)) {}

  HWY_INLINE V shift(V base) const {
    // Scales and exponents fit in 16 bits, where subtraction can saturate.
    const Wide<uint16_t> d16;
    const V exponent = hn::And(hn::ShiftRightSame(base, mantissa_bits), exponent_mask);
    const auto above = hn::SaturatedSub(hn::BitCast(d16, scale), hn::BitCast(d16, exponent));
    const V capped = hn::Min(hn::BitCast(D(), above), max_shift);
    return hn::IfThenZeroElse(hn::Eq(hn::Or(base, sign), sign), capped);
  }

  // 1 << shift. x86 cannot shift 16-bit lanes by varying amounts, so each byte is looked up.
  static HWY_INLINE V unit(V shift) {
    if constexpr (sizeof(T) == 2) {
      alignas(16) static constexpr uint8_t kPowers[16] = {1, 2, 4, 8, 16, 32, 64, 128};
      const V both = hn::Xor(hn::Or(shift, hn::ShiftLeft<8>(shift)), splat(D(), 0x0800));
      return hn::TableLookupBytes(byte_table(D(), kPowers), both);
    } else {
      return hn::Shl(splat(D(), 1), shift);
    }
  }

  V sign, exponent_mask, scale, max_shift;
  int mantissa_bits, zero_bits;
};

HWY_INLINE auto shift_right(hn::Vec<Wide<int32_t>> lanes, hn::Vec<Wide<uint32_t>> shift) {
  return hn::Shr(lanes, hn::BitCast(Wide<int32_t>(), shift));
}

HWY_INLINE auto shift_right(hn::Vec<Wide<int16_t>> lanes, hn::Vec<Wide<uint16_t>> shift) {
  const Wide<int16_t> d;
  const Wide<int32_t> d32;
  const auto pairs = hn::BitCast(d32, lanes);
  const auto shifts = hn::BitCast(d32, shift);
  const auto odd = hn::Shr(pairs, hn::ShiftRight<16>(shifts));
  const auto even = hn::Shr(hn::ShiftLeft<16>(pairs), hn::And(shifts, splat(d32, 0xffff)));
  return hn::OddEven(hn::BitCast(d, odd), hn::BitCast(d, hn::ShiftRight<16>(even)));
}

template <typename T>
size_t subtract_as(const ResidualRule& rule, ByteView values, ByteView base, ResidualArrays out) {
  const Wide<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  const RuleLanes<T> lanes(rule);
  const auto one = splat(d, 1);
  const auto zeros_mask = splat(d, low_mask(rule.zero_bits));
  constexpr size_t kLanes = hn::MaxLanes(Wide<T>());
  const size_t count = values.size() / sizeof(T) / kLanes * kLanes;
  for (size_t i = 0; i < count; i += kLanes) {
    const auto value = load_lanes(d, &values[i * sizeof(T)]);
    const auto old = load_lanes(d, &base[i * sizeof(T)]);
    const auto shift = lanes.shift(old);
    const auto unit = lanes.unit(shift);
    const auto flip = hn::And(hn::Xor(value, old), lanes.sign);
    const auto whole = hn::Sub(hn::Xor(value, flip), old);
    const auto reduced = hn::ShiftRightSame(hn::BitCast(di, whole), lanes.zero_bits);
    const auto rounded = hn::Add(hn::BitCast(d, reduced), hn::ShiftRight<1>(unit));

    const auto step = hn::BitCast(d, shift_right(hn::BitCast(di, rounded), shift));
    const auto symbol = hn::Add(step, splat(d, kNoStep));
    const auto misfit =
        hn::Or(hn::AndNot(splat(d, kFlipped - 1), symbol), hn::And(whole, zeros_mask));
    const auto fits = hn::AndNot(hn::Eq(symbol, hn::Zero(d)), hn::Eq(misfit, hn::Zero(d)));
    const auto flagged = hn::Or(symbol, hn::ShiftRight<sizeof(T) * 8 - 8>(flip));
    hn::StoreU(hn::TruncateTo(d8, hn::IfThenElseZero(fits, flagged)), d8, out.symbols + i);
    hn::StoreU(hn::TruncateTo(d8, shift), d8, out.shifts + i);
    store_lanes(hn::And(rounded, hn::Sub(unit, one)), d, out.low_bits + i * sizeof(T));
  }
  return count;
}

size_t subtract_bulk(const ResidualRule& rule, ByteView values, ByteView base,
                     const ResidualArrays& out) {
  if (rule.element.width == 2) return subtract_as<uint16_t>(rule, values, base, out);
  return rule.element.width == 4 ? subtract_as<uint32_t>(rule, values, base, out) : 0;
}

// Each lane gets the bits of `window` that start at its own bit offset.
template <typename T>
HWY_INLINE hn::Vec<Wide<T>> bits_at(hn::Vec<Wide<T>> window, hn::Vec<Wide<T>> offset) {
  const Wide<T> d;
  const auto byte = hn::ShiftRight<3>(offset);
  const auto bit = hn::And(offset, splat(d, 7));
  if constexpr (sizeof(T) == 2) {
    // A left shift by 7 - bit, as a product, then a fixed one to the right.
    alignas(16) static constexpr uint8_t kFactors[16] = {128, 64, 32, 16, 8, 4, 2, 1};
    const auto factor =
        hn::TableLookupBytes(byte_table(d, kFactors), hn::Or(bit, splat(d, 0x0800)));
    const auto indices = hn::Add(hn::Mul(byte, splat(d, 0x0101)), splat(d, 0x0100));
    return hn::ShiftRight<7>(hn::Mul(hn::TableLookupBytes(window, indices), factor));
  } else {
    alignas(16) static constexpr uint8_t kSpread[16] = {0, 0, 0, 0, 4,  4,  4,  4,
                                                        8, 8, 8, 8, 12, 12, 12, 12};
    const auto indices =
        hn::Add(hn::TableLookupBytes(byte, byte_table(d, kSpread)), splat(d, 0x03020100));
    return hn::Shr(hn::TableLookupBytes(window, indices), bit);
  }
}

// Entry 8 a + b is 128 bits of lanes that hold a, then 128 bits of lanes that hold b.
template <typename T>
constexpr auto skipped_bits_table() {
  constexpr size_t kLanes = 32 / sizeof(T);
  std::array<T, 64 * kLanes> table{};
  for (size_t i = 0; i < table.size(); ++i) {
    table[i] = static_cast<T>(i % kLanes < kLanes / 2 ? i / kLanes / 8 : i / kLanes % 8);
  }
  return table;
}

// Adds residuals a batch at a time. Finding where each value's low bits lie and using them are
// separate loops: as one, each round is too long a chain for the CPU to overlap with the next.
template <typename T>
class BatchAdder {
 public:
  static constexpr size_t kLanes = hn::MaxLanes(Wide<T>());
  static constexpr size_t kBatch = 256;

  explicit BatchAdder(const ResidualRule& rule) : rule_(rule) {}

  // `count` is a multiple of kLanes. Returns how many were done before the low bits ran short.
  HWY_INLINE size_t add(const uint8_t* symbols, BitReader& in, uint8_t* values, size_t count) {
    const Wide<T> d;
    const hn::Rebind<uint8_t, Wide<T>> d8;
    measure(values, count);
    for (size_t i = 0; i < count; i += kLanes) {
      const auto shift = hn::Load(d, &shifts_[i]);
      const auto unit = RuleLanes<T>::unit(shift);
      auto low = hn::Zero(d);
      if (in.position / 8 + 32 <= in.bytes.size()) [[likely]] {
        low = hn::And(take_bits(in, i, shift), hn::Sub(unit, splat(d, 1)));
      } else if (!hn::AllTrue(d, hn::Eq(shift, hn::Zero(d)))) {
        return i;
      }
      const auto symbol = hn::PromoteTo(d, hn::LoadU(d8, symbols + i));
      const auto step = hn::Sub(hn::And(symbol, splat(d, kFlipped - 1)), splat(d, kNoStep));
      const auto whole = hn::Add(hn::Mul(step, unit), hn::Sub(low, hn::ShiftRight<1>(unit)));
      const auto flip = hn::And(hn::ShiftLeft<sizeof(T) * 8 - 8>(symbol), rule_.sign);
      uint8_t* const at = values + i * sizeof(T);
      const auto sum = hn::Add(load_lanes(d, at), hn::ShiftLeftSame(whole, rule_.zero_bits));
      store_lanes(hn::Xor(sum, flip), d, at);
    }
    return count;
  }

 private:
  static constexpr size_t kNarrowLanes = 16 / sizeof(T);

  HWY_INLINE void measure(const uint8_t* values, size_t count) {
    const Wide<T> d;
    for (size_t i = 0; i < count; i += kLanes) {
      const auto shift = rule_.shift(load_lanes(d, values + i * sizeof(T)));
      auto ends = hn::Add(shift, hn::ShiftLeftLanes<1>(d, shift));
      ends = hn::Add(ends, hn::ShiftLeftLanes<2>(d, ends));
      if constexpr (sizeof(T) == 2) ends = hn::Add(ends, hn::ShiftLeftLanes<4>(d, ends));
      hn::Store(shift, d, &shifts_[i]);
      hn::Store(ends, d, &ends_[i]);
    }
  }

  // Each lane gets its low bits, with junk above them. 32 bytes of input must be left.
  HWY_INLINE hn::Vec<Wide<T>> take_bits(BitReader& in, size_t i, hn::Vec<Wide<T>> shift) const {
    alignas(32) static constexpr auto kSkipped = skipped_bits_table<T>();
    const Wide<T> d;
    const Narrow<T> half;
    const size_t first = in.position;
    const size_t second = in.position += ends_[i + kNarrowLanes - 1];
    const auto skipped = hn::Load(d, &kSkipped[(first % 8 * 8 + second % 8) * 2 * kNarrowLanes]);
    const auto offset = hn::Add(hn::Sub(hn::Load(d, &ends_[i]), shift), skipped);
    const auto window = load_lanes(half, &in.bytes[first / 8]);
    if constexpr (kLanes == kNarrowLanes) {
      return bits_at<T>(window, offset);
    } else {
      in.position += ends_[i + kLanes - 1];
      return bits_at<T>(hn::Combine(d, load_lanes(half, &in.bytes[second / 8]), window), offset);
    }
  }

  RuleLanes<T> rule_;
  alignas(32) std::array<T, kBatch> shifts_;
  alignas(32) std::array<T, kBatch> ends_;  // running sums of shifts within each 128 bits
};

template <typename T>
size_t add_as(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits,
              MutableBytes values) {
  using Adder = BatchAdder<T>;
  Adder adder(rule);
  const size_t count = values.size() / sizeof(T) / Adder::kLanes * Adder::kLanes;
  BitReader in = low_bits;
  size_t done = 0;
  while (done < count) {
    const size_t batch = std::min(Adder::kBatch, count - done);
    const size_t added = adder.add(symbols + done, in, &values[done * sizeof(T)], batch);
    done += added;
    if (added < batch) break;
  }
  low_bits = in;
  return done;
}

size_t add_bulk(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits,
                MutableBytes values) {
  if (rule.element.width == 2) return add_as<uint16_t>(rule, symbols, low_bits, values);
  return rule.element.width == 4 ? add_as<uint32_t>(rule, symbols, low_bits, values) : 0;
}
