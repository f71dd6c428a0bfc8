#pragma once

// Bit strings, filled from the lowest bit of each byte upwards.

#include <algorithm>

#include "base/bytes.h"

namespace ckptfs::codec {

constexpr uint64_t low_mask(unsigned bits) {
  return (uint64_t{1} << bits) - 1;
}

constexpr unsigned width_of(uint64_t value) {
  return 64 - static_cast<unsigned>(std::countl_zero(value));
}

// Borrows its output, which needs eight bytes of room beyond the last bit.
class BitWriter {
 public:
  explicit BitWriter(uint8_t* out) : begin_(out), next_(out) {}

  // `value` must fit in `bits`, and at most 56 bits may be added between flushes.
  void add(uint64_t value, unsigned bits) {
    pending_ |= value << pending_bits_;
    pending_bits_ += bits;
  }
  void flush() {
    store(next_, pending_);
    next_ += pending_bits_ / 8;
    pending_ >>= pending_bits_ & 56;
    pending_bits_ %= 8;
  }
  void put(uint64_t value, unsigned bits) {
    add(value, bits);
    flush();
  }
  // All that was flushed, padded with zeros to whole bytes.
  ByteView bytes() const { return {begin_, next_ + (pending_bits_ != 0 ? 1 : 0)}; }

 private:
  uint8_t* begin_;
  uint8_t* next_;
  uint64_t pending_ = 0;
  unsigned pending_bits_ = 0;
};

// Borrows its input, and reads zeros beyond its end.
struct BitReader {
  ByteView bytes;
  size_t position = 0;  // in bits

  // The next 57 bits or more.
  uint64_t peek() const {
    const size_t first = position / 8;
    uint64_t word = 0;
    if (first + 8 <= bytes.size()) [[likely]] {
      word = load<uint64_t>(bytes.data() + first);
    } else {
      for (size_t i = bytes.size(); i > first; --i) word = word << 8 | bytes[i - 1];
    }
    return word >> (position % 8);
  }
  uint64_t take(unsigned bits) {
    const uint64_t value = peek() & low_mask(bits);
    position += bits;
    return value;
  }
  bool ended_exactly() const { return divide_up(position, 8) == bytes.size(); }
};

// Whether Highway's chosen target includes x86's BMI2, LZCNT and POPCNT.
bool has_bit_instructions();

#ifdef __x86_64__
template <typename Loop>
[[gnu::target("bmi,bmi2,lzcnt,popcnt"), gnu::flatten]] auto run_with_bmi(Loop loop) {
  return loop();
}
#endif

// Runs a scalar loop, compiled for the CPU's bit instructions where it has them. The loop should
// capture by value: its stores of bytes would force whatever it refers to to be loaded again.
template <typename Loop>
auto with_bit_instructions(Loop loop) {
#ifdef __x86_64__
  if (has_bit_instructions()) return run_with_bmi(loop);
#endif
  return loop();
}

}  // namespace ckptfs::codec
