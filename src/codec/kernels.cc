// Highway compiles this file once for each target. Each loop returns how many elements it did.

#include "codec/kernels.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "codec/kernels.cc"
#include <hwy/foreach_target.h>  // must come before highway.h

#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ckptfs::codec::HWY_NAMESPACE {

bool target_has_bit_instructions() {
  return HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2;
}

#if HWY_TARGET == HWY_SCALAR || HWY_HAVE_SCALABLE

// Without vectors of a fixed size, the plain loops do it all.
size_t split_bulk(const Element&, ByteView, const Planes&) {
  return 0;
}
size_t join_bulk(const Element&, const ConstPlanes&, MutableBytes) {
  return 0;
}
size_t changed_bulk(const Change&, uint64_t*) {
  return 0;
}
size_t small_bulk(const Element&, ByteView, uint64_t, uint64_t*) {
  return 0;
}
size_t subtract_bulk(const ResidualRule&, ByteView, ByteView, const ResidualArrays&) {
  return 0;
}
size_t add_bulk(const ResidualRule&, const uint8_t*, BitReader&, MutableBytes) {
  return 0;
}

#else

namespace hn = hwy::HWY_NAMESPACE;

// Interleaving cannot cross 128 bits cheaply, so the loops over planes work on that many.
template <typename T>
using Narrow = hn::Full128<T>;
template <typename T>
using Wide = hn::CappedTag<T, 32 / sizeof(T)>;

// Memory is always accessed as bytes, because values may lie at any address.
template <typename D>
HWY_INLINE hn::Vec<D> load_lanes(D d, const uint8_t* from) {
  return hn::BitCast(d, hn::LoadU(hn::Repartition<uint8_t, D>(), from));
}

template <typename D>
HWY_INLINE void store_lanes(hn::Vec<D> lanes, D /*d*/, uint8_t* to) {
  const hn::Repartition<uint8_t, D> bytes;
  hn::StoreU(hn::BitCast(bytes, lanes), bytes, to);
}

template <typename D>
HWY_INLINE hn::Vec<D> splat(D d, uint64_t value) {
  return hn::Set(d, static_cast<hn::TFromD<D> >(value));
}

using ByteLanes = hn::Vec<Narrow<uint8_t> >;

// Takes the top bit of each byte of `low` into the bottom of `high`, and the other way round.
HWY_INLINE void rotate_left(ByteLanes& low, ByteLanes& high) {
  const ByteLanes new_low = hn::Or(hn::Add(low, low), hn::ShiftRight<7>(high));
  high = hn::Or(hn::Add(high, high), hn::ShiftRight<7>(low));
  low = new_low;
}

size_t split_bulk(const Element& element, ByteView values, const Planes& planes) {
  const Narrow<uint8_t> d;
  const Planes to = planes;
  const bool rotate = element.is_float();
  const size_t count = element.count(values) / 16 * 16;
  std::array<ByteLanes, 4> byte;
  if (element.width == 2) {
    for (size_t i = 0; i < count; i += 16) {
      hn::LoadInterleaved2(d, &values[i * 2], byte[0], byte[1]);
      if (rotate) rotate_left(byte[0], byte[1]);
      hn::StoreU(byte[0], d, to[0] + i);
      hn::StoreU(byte[1], d, to[1] + i);
    }
    return count;
  }
  if (element.width != 4) return 0;
  for (size_t i = 0; i < count; i += 16) {
    hn::LoadInterleaved4(d, &values[i * 4], byte[0], byte[1], byte[2], byte[3]);
    if (rotate) rotate_left(byte[2], byte[3]);
#pragma GCC unroll 4
    for (size_t p = 0; p < 4; ++p) hn::StoreU(byte[p], d, to[p] + i);
  }
  return count;
}

struct Pairs {
  hn::Vec<Narrow<uint16_t> > first, second;
};

HWY_INLINE Pairs join_pairs(const uint8_t* low, const uint8_t* high, bool rotate) {
  const Narrow<uint8_t> d8;
  const Narrow<uint16_t> d;
  const auto first = hn::ZipLower(d, hn::LoadU(d8, low), hn::LoadU(d8, high));
  const auto second = hn::ZipUpper(d, hn::LoadU(d8, low), hn::LoadU(d8, high));
  if (!rotate) return {first, second};
  return {hn::Or(hn::ShiftRight<1>(first), hn::ShiftLeft<15>(first)),
          hn::Or(hn::ShiftRight<1>(second), hn::ShiftLeft<15>(second))};
}

size_t join_bulk(const Element& element, const ConstPlanes& planes, MutableBytes values) {
  const Narrow<uint16_t> d;
  const ConstPlanes from = planes;
  const bool rotate = element.is_float();
  const size_t count = element.count(values) / 16 * 16;
  if (element.width == 2) {
    for (size_t i = 0; i < count; i += 16) {
      const Pairs pairs = join_pairs(from[0] + i, from[1] + i, rotate);
      store_lanes(pairs.first, d, &values[i * 2]);
      store_lanes(pairs.second, d, &values[i * 2 + 16]);
    }
    return count;
  }
  if (element.width != 4) return 0;
  for (size_t i = 0; i < count; i += 16) {
    const Pairs low = join_pairs(from[0] + i, from[1] + i, false);
    const Pairs high = join_pairs(from[2] + i, from[3] + i, rotate);
    store_lanes(hn::InterleaveLower(d, low.first, high.first), d, &values[i * 4]);
    store_lanes(hn::InterleaveUpper(d, low.first, high.first), d, &values[i * 4 + 16]);
    store_lanes(hn::InterleaveLower(d, low.second, high.second), d, &values[i * 4 + 32]);
    store_lanes(hn::InterleaveUpper(d, low.second, high.second), d, &values[i * 4 + 48]);
  }
  return count;
}

// `test` gives the mask of the vector at a byte offset.
template <typename D, typename Test>
HWY_INLINE size_t mark_words(D d, size_t bytes, uint64_t* bitmap, Test test) {
  constexpr size_t kWidth = sizeof(hn::TFromD<D>);
  constexpr size_t kLanes = hn::MaxLanes(D());
  const size_t words = bytes / kWidth / 64;
  auto* const out = reinterpret_cast<uint8_t*>(bitmap);
  for (size_t first = 0; first < words * 64; first += 64) {
#pragma GCC unroll 4
    for (size_t lane = 0; lane < 64; lane += kWidth == 2 ? 2 * kLanes : kLanes) {
      const auto mask = test((first + lane) * kWidth);
      uint8_t* const byte = out + first / 8 + lane / 8;
      if constexpr (kWidth == 2) {
        // Highway packs a mask of 16-bit lanes with PEXT, which is very slow on AMD before Zen 3.
        const hn::Repartition<uint8_t, D> d8;
        const auto next = hn::VecFromMask(d, test((first + lane + kLanes) * kWidth));
        const auto both =
            hn::ConcatEven(d8, hn::BitCast(d8, next), hn::BitCast(d8, hn::VecFromMask(d, mask)));
        hn::StoreMaskBits(d8, hn::MaskFromVec(both), byte);
      } else if constexpr (kLanes >= 8) {
        hn::StoreMaskBits(d, mask, byte);
      } else {
        std::array<uint8_t, 8> bits;
        hn::StoreMaskBits(d, mask, bits.data());
        *byte = (lane % 8 == 0 ? 0 : *byte) | bits[0] << (lane % 8);
      }
    }
  }
  return words * 64;
}

template <typename T>
struct ChangedTest {
  const uint8_t* values;
  const uint8_t* base;

  HWY_INLINE auto operator()(size_t at) const {
    return hn::Ne(load_lanes(Wide<T>(), values + at), load_lanes(Wide<T>(), base + at));
  }
};

template <typename T>
size_t changed_as(const Change& change, uint64_t* bitmap) {
  return mark_words(Wide<T>(), change.values.size(), bitmap,
                    ChangedTest<T>{change.values.data(), change.base.data()});
}

size_t changed_bulk(const Change& change, uint64_t* bitmap) {
  if (change.element.width == 1) return changed_as<uint8_t>(change, bitmap);
  if (change.element.width == 2) return changed_as<uint16_t>(change, bitmap);
  if (change.element.width == 4) return changed_as<uint32_t>(change, bitmap);
  return changed_as<uint64_t>(change, bitmap);
}

// With its sign set, a magnitude m is the least signed number plus m. Taking 1 off sends zero to
// the other end, and then one signed comparison tests both bounds.
template <typename T>
struct SmallTest {
  const uint8_t* values;
  uint64_t sign;
  uint64_t limit;

  HWY_INLINE auto operator()(size_t at) const {
    const Wide<T> d;
    const auto biased = hn::Sub(hn::Or(load_lanes(d, values + at), splat(d, sign)), splat(d, 1));
    return hn::Lt(biased, splat(d, sign + limit));
  }
};

template <typename T>
size_t small_as(const Element& element, ByteView values, uint64_t limit, uint64_t* bitmap) {
  return mark_words(Wide<T>(), values.size(), bitmap,
                    SmallTest<T>{values.data(), element.sign_mask, limit});
}

size_t small_bulk(const Element& element, ByteView values, uint64_t limit, uint64_t* bitmap) {
  if (element.width == 1) return small_as<int8_t>(element, values, limit, bitmap);
  if (element.width == 2) return small_as<int16_t>(element, values, limit, bitmap);
  if (element.width == 4) return small_as<int32_t>(element, values, limit, bitmap);
  return small_as<int64_t>(element, values, limit, bitmap);
}

#include "codec/residual_lanes-inl.h"

#endif

}  // namespace ckptfs::codec::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ckptfs::codec {

HWY_EXPORT(target_has_bit_instructions);
HWY_EXPORT(split_bulk);
HWY_EXPORT(join_bulk);
HWY_EXPORT(changed_bulk);
HWY_EXPORT(small_bulk);
HWY_EXPORT(subtract_bulk);
HWY_EXPORT(add_bulk);

bool has_bit_instructions() {
  return HWY_DYNAMIC_DISPATCH(target_has_bit_instructions)();
}

void kernels::split_planes(const Element& element, ByteView values, const Planes& planes) {
  const size_t done = HWY_DYNAMIC_DISPATCH(split_bulk)(element, values, planes);
  plain::split_planes(element, values, planes, done);
}

void kernels::join_planes(const Element& element, const ConstPlanes& planes, MutableBytes values) {
  const size_t done = HWY_DYNAMIC_DISPATCH(join_bulk)(element, planes, values);
  plain::join_planes(element, planes, values, done);
}

void kernels::mark_changed(const Change& change, uint64_t* bitmap) {
  plain::mark_changed(change, bitmap, HWY_DYNAMIC_DISPATCH(changed_bulk)(change, bitmap));
}

void kernels::mark_small(const Element& element, ByteView values, uint64_t limit,
                         uint64_t* bitmap) {
  const size_t done = HWY_DYNAMIC_DISPATCH(small_bulk)(element, values, limit, bitmap);
  plain::mark_small(element, values, limit, bitmap, done);
}

void kernels::subtract(const ResidualRule& rule, ByteView values, ByteView base,
                       const ResidualArrays& out) {
  const size_t done = HWY_DYNAMIC_DISPATCH(subtract_bulk)(rule, values, base, out);
  plain::subtract(rule, values, base, out, done);
}

void kernels::add(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits,
                  MutableBytes values) {
  const size_t done = HWY_DYNAMIC_DISPATCH(add_bulk)(rule, symbols, low_bits, values);
  plain::add(rule, symbols, low_bits, values, done);
}

}  // namespace ckptfs::codec
#endif
