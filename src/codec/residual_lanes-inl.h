// The vector form of residual_rule.h. A part of kernels.cc, included once for each target.

// ResidualRule for one vector of 16-bit or 32-bit values.
template <typename T>
struct RuleLanes {
  using D = Narrow<T>;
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
    const Narrow<uint16_t> d16;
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
      return hn::TableLookupBytes(load_lanes(D(), kPowers), both);
    } else {
      return hn::Shl(splat(D(), 1), shift);
    }
  }

  V sign, exponent_mask, scale, max_shift;
  int mantissa_bits, zero_bits;
};

HWY_INLINE auto shift_right(hn::Vec<Narrow<int32_t>> lanes, hn::Vec<Narrow<uint32_t>> shift) {
  return hn::Shr(lanes, hn::BitCast(Narrow<int32_t>(), shift));
}

HWY_INLINE auto shift_right(hn::Vec<Narrow<int16_t>> lanes, hn::Vec<Narrow<uint16_t>> shift) {
  const Narrow<int16_t> d;
  const Narrow<int32_t> d32;
  const auto pairs = hn::BitCast(d32, lanes);
  const auto shifts = hn::BitCast(d32, shift);
  const auto odd = hn::Shr(pairs, hn::ShiftRight<16>(shifts));
  const auto even = hn::Shr(hn::ShiftLeft<16>(pairs), hn::And(shifts, splat(d32, 0xffff)));
  return hn::OddEven(hn::BitCast(d, odd), hn::BitCast(d, hn::ShiftRight<16>(even)));
}

template <typename T>
size_t subtract_as(const ResidualRule& rule, ByteView values, ByteView base, ResidualArrays out) {
  const Narrow<T> d;
  const hn::RebindToSigned<decltype(d)> di;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  const RuleLanes<T> lanes(rule);
  const auto one = splat(d, 1);
  const auto zeros_mask = splat(d, low_mask(rule.zero_bits));
  constexpr size_t kLanes = 16 / sizeof(T);
  const size_t count = values.size() / 16 * kLanes;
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
HWY_INLINE hn::Vec<Narrow<T>> bits_at(hn::Vec<Narrow<T>> window, hn::Vec<Narrow<T>> offset) {
  const Narrow<T> d;
  const auto byte = hn::ShiftRight<3>(offset);
  const auto bit = hn::And(offset, splat(d, 7));
  if constexpr (sizeof(T) == 2) {
    // A left shift by 7 - bit, as a product, then a fixed one to the right.
    alignas(16) static constexpr uint8_t kFactors[16] = {128, 64, 32, 16, 8, 4, 2, 1};
    const auto factor =
        hn::TableLookupBytes(load_lanes(d, kFactors), hn::Or(bit, splat(d, 0x0800)));
    const auto indices = hn::Add(hn::Mul(byte, splat(d, 0x0101)), splat(d, 0x0100));
    return hn::ShiftRight<7>(hn::Mul(hn::TableLookupBytes(window, indices), factor));
  } else {
    alignas(16) static constexpr uint8_t kSpread[16] = {0, 0, 0, 0, 4,  4,  4,  4,
                                                        8, 8, 8, 8, 12, 12, 12, 12};
    const auto indices =
        hn::Add(hn::TableLookupBytes(byte, load_lanes(d, kSpread)), splat(d, 0x03020100));
    return hn::Shr(hn::TableLookupBytes(window, indices), bit);
  }
}

template <typename T>
size_t add_as(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits,
              MutableBytes values) {
  const Narrow<T> d;
  const hn::Rebind<uint8_t, decltype(d)> d8;
  const RuleLanes<T> lanes(rule);
  constexpr size_t kLanes = 16 / sizeof(T);
  const size_t count = values.size() / 16 * kLanes;
  const ByteView bytes = low_bits.bytes;
  size_t position = low_bits.position;
  size_t i = 0;
  std::array<uint8_t, 16> last_bytes{};
  for (; i < count; i += kLanes) {
    const uint8_t* window = last_bytes.data();
    if (position / 8 + 16 <= bytes.size()) [[likely]] {
      window = &bytes[position / 8];
    } else if (!bytes.empty()) {
      break;
    }
    const auto old = load_lanes(d, &values[i * sizeof(T)]);
    const auto shift = lanes.shift(old);
    auto ends = hn::Add(shift, hn::ShiftLeftLanes<1>(d, shift));
    ends = hn::Add(ends, hn::ShiftLeftLanes<2>(d, ends));
    if constexpr (kLanes == 8) ends = hn::Add(ends, hn::ShiftLeftLanes<4>(d, ends));
    const auto offset = hn::Add(hn::Sub(ends, shift), splat(d, position % 8));
    position += hn::ExtractLane(ends, kLanes - 1);

    const auto unit = lanes.unit(shift);
    const auto low = hn::And(bits_at<T>(load_lanes(d, window), offset), hn::Sub(unit, splat(d, 1)));
    const auto symbol = hn::PromoteTo(d, hn::LoadU(d8, symbols + i));
    const auto step = hn::Sub(hn::And(symbol, splat(d, kFlipped - 1)), splat(d, kNoStep));
    const auto whole = hn::Add(hn::Mul(step, unit), hn::Sub(low, hn::ShiftRight<1>(unit)));
    const auto flip = hn::And(hn::ShiftLeft<sizeof(T) * 8 - 8>(symbol), lanes.sign);
    const auto sum = hn::Add(old, hn::ShiftLeftSame(whole, lanes.zero_bits));
    store_lanes(hn::Xor(sum, flip), d, &values[i * sizeof(T)]);
  }
  low_bits.position = position;
  return i;
}

size_t add_bulk(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits,
                MutableBytes values) {
  if (rule.element.width == 2) return add_as<uint16_t>(rule, symbols, low_bits, values);
  return rule.element.width == 4 ? add_as<uint32_t>(rule, symbols, low_bits, values) : 0;
}
