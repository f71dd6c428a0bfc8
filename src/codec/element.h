#pragma once

#include <algorithm>

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::codec {

// What the codec needs to know of a type. An integer is all mantissa, with no sign or exponent.
struct Element {
  unsigned width = 1;  // in bytes
  unsigned mantissa_bits = 0;
  uint64_t sign_mask = 0;
  uint64_t exponent_mask = 0;  // once shifted down

  bool is_float() const { return sign_mask != 0; }
  unsigned bits() const { return width * 8; }
  size_t count(ByteView values) const { return values.size() >> std::countr_zero(width); }
  int exponent(uint64_t value) const {
    return static_cast<int>((value >> mantissa_bits) & exponent_mask);
  }

  uint64_t at(ByteView values, size_t index) const {
    if (width == 2) return load<uint16_t>(values.data() + index * 2);
    if (width == 4) return load<uint32_t>(values.data() + index * 4);
    return width == 1 ? values[index] : load<uint64_t>(values.data() + index * 8);
  }
};

Element element_of(DType dtype);

// Calls `action` with a zero of the unsigned type that is `width` bytes wide.
template <typename Action>
decltype(auto) with_word(unsigned width, Action action) {
  if (width == 2) return action(uint16_t{});
  if (width == 4) return action(uint32_t{});
  return width == 1 ? action(uint8_t{}) : action(uint64_t{});
}

// How a sequence of values falls into rows. The first and last rows may be partial.
struct Rows {
  size_t length = 0;  // 0: no rows
  size_t first_column = 0;

  size_t of(size_t index) const { return (index + first_column) / length; }
  size_t count(size_t elements) const { return of(elements - 1) + 1; }
  size_t begin(size_t row) const { return row == 0 ? 0 : row * length - first_column; }
  size_t end(size_t row, size_t elements) const { return std::min(begin(row + 1), elements); }
};

// Values and the values that they replace, equal in number.
struct Change {
  Element element;
  ByteView values;
  ByteView base;

  size_t count() const { return element.count(values); }
};

// Returns the end of the copy. GCC 12 turns std::ranges::copy into a loop over single bytes.
inline uint8_t* copy_bytes(ByteView from, uint8_t* to) {
  return std::copy(from.data(), from.data() + from.size(), to);
}

// Uninitialized room for `count` items, and a little more for loops that write ahead.
template <typename T>
class Scratch {
 public:
  static constexpr size_t kSpareItems = 16;

  explicit Scratch(size_t count) : buffer_((count + kSpareItems) * sizeof(T)), count_(count) {}

  T* data() { return reinterpret_cast<T*>(buffer_.data()); }
  const T* data() const { return reinterpret_cast<const T*>(buffer_.data()); }
  size_t size() const { return count_; }
  std::span<T> span() { return {data(), count_}; }
  std::span<const T> view() const { return {data(), count_}; }

 private:
  Buffer buffer_;
  size_t count_;
};

}  // namespace ckptfs::codec
