#include "codec/kernels.h"

namespace ckptfs::codec::plain {
namespace {

template <typename T>
T rotate_top(const Element& element, T value, int bits) {
  if constexpr (sizeof(T) > 1) {
    constexpr unsigned kBelow = sizeof(T) * 8 - 16;
    const uint64_t top = std::rotl(static_cast<uint16_t>(value >> kBelow), bits);
    if (element.is_float()) return static_cast<T>(top << kBelow | (value & low_mask(kBelow)));
  }
  return value;
}

template <typename Test>
void mark(size_t first, size_t count, uint64_t* bitmap, Test test) {
  for (; first < count; first += 64) {
    uint64_t word = 0;
    for (size_t i = first; i < std::min(first + 64, count); ++i) {
      word |= uint64_t{test(i)} << (i % 64);
    }
    bitmap[first / 64] = word;
  }
}

}  // namespace

void split_planes(const Element& element, ByteView values, const Planes& planes, size_t first) {
  with_word(element.width, [=]<typename T>(T) {
    for (size_t i = first; i < values.size() / sizeof(T); ++i) {
      const uint64_t value = rotate_top(element, load<T>(&values[i * sizeof(T)]), 1);
#pragma GCC unroll 8
      for (size_t p = 0; p < sizeof(T); ++p) planes[p][i] = static_cast<uint8_t>(value >> (8 * p));
    }
  });
}

void join_planes(const Element& element, const ConstPlanes& planes, MutableBytes values,
                 size_t first) {
  with_word(element.width, [=]<typename T>(T) {
    for (size_t i = first; i < values.size() / sizeof(T); ++i) {
      uint64_t value = 0;
#pragma GCC unroll 8
      for (size_t p = 0; p < sizeof(T); ++p) value |= uint64_t{planes[p][i]} << (8 * p);
      store(&values[i * sizeof(T)], rotate_top(element, static_cast<T>(value), -1));
    }
  });
}

void mark_changed(const Change& change, uint64_t* bitmap, size_t first) {
  mark(first, change.count(), bitmap, [&](size_t i) {
    return change.element.at(change.values, i) != change.element.at(change.base, i);
  });
}

void mark_small(const Element& element, ByteView values, uint64_t limit, uint64_t* bitmap,
                size_t first) {
  mark(first, element.count(values), bitmap,
       [&](size_t i) { return (element.at(values, i) & ~element.sign_mask) - 1 < limit; });
}

void subtract(const ResidualRule& rule, ByteView values, ByteView base, const ResidualArrays& out,
              size_t first) {
  with_word(rule.element.width, [=]<typename T>(T) {
    for (size_t i = first; i < values.size() / sizeof(T); ++i) {
      const size_t at = i * sizeof(T);
      const Residual residual = rule.subtract(load<T>(&values[at]), load<T>(&base[at]));
      out.symbols[i] = residual.symbol;
      out.shifts[i] = static_cast<uint8_t>(residual.shift);
      store(out.low_bits + at, static_cast<T>(residual.low_bits));
    }
  });
}

void add(const ResidualRule& rule, const uint8_t* symbols, BitReader& low_bits, MutableBytes values,
         size_t first) {
  low_bits = with_word(rule.element.width, [=]<typename T>(T) {
    BitReader in = low_bits;
    for (size_t i = first; i < values.size() / sizeof(T); ++i) {
      const T base = load<T>(&values[i * sizeof(T)]);
      const unsigned shift = rule.shift(base);
      const uint64_t value = rule.add(base, {symbols[i], shift, in.take(shift)});
      store(&values[i * sizeof(T)], static_cast<T>(value));
    }
    return in;
  });
}

}  // namespace ckptfs::codec::plain
