#include "codec/synthetic.h"

#include <cmath>
#include <random>

#include "codec/element.h"

namespace ckptfs::test {
namespace {

// The standard's distributions differ between libraries, so these are written out.
double uniform(std::mt19937_64& random) {
  return std::ldexp(static_cast<double>(random() >> 11), -53);
}

double bell(std::mt19937_64& random) {
  return (uniform(random) + uniform(random) + uniform(random) - 1.5) * 2;
}

uint64_t pattern_of(const codec::Element& element, double value) {
  if (!element.is_float()) return static_cast<uint64_t>(std::llround(value * 30));
  const int mantissa_bits = static_cast<int>(element.mantissa_bits);
  const int bias = static_cast<int>(element.exponent_mask / 2);
  const int exponent = std::max(value == 0 ? -bias : std::ilogb(value), 1 - bias);
  const uint64_t ulps = std::llround(std::ldexp(std::abs(value), mantissa_bits - exponent));
  return ((static_cast<uint64_t>(exponent + bias - 1) << mantissa_bits) + ulps) |
         (value < 0 ? element.sign_mask : 0);
}

}  // namespace

Pair train(const Training& training) {
  const codec::Element element = codec::element_of(training.dtype);
  std::mt19937_64 random(training.seed);
  const Bytes zeros(training.count * element.width);
  Pair pair{{training.dtype, training.row}, zeros, zeros};
  double step = 0;
  for (size_t i = 0; i < training.count; ++i) {
    if (training.row == 0 || i % training.row == 0) {
      step = uniform(random) < training.touched ? training.step : 0;
      if (training.row != 0) step = std::ldexp(step, -static_cast<int>(random() % 12));
    }
    const double weight = bell(random);
    const uint64_t base = pattern_of(element, weight);
    const uint64_t next = pattern_of(element, weight + step * bell(random));
    std::memcpy(&pair.base[i * element.width], &base, element.width);
    std::memcpy(&pair.next[i * element.width], &next, element.width);
  }
  return pair;
}

Pair widened(const Pair& pair) {
  const auto widen = [](ByteView values) {
    Bytes wide(values.size() * 2);
    for (size_t i = 0; i < values.size(); i += 2) std::memcpy(&wide[i * 2 + 2], &values[i], 2);
    return wide;
  };
  return {{DType::f32, pair.shape.row_elements}, widen(pair.base), widen(pair.next)};
}

}  // namespace ckptfs::test
