#include "codec/element.h"

namespace ckptfs::codec {
namespace {

Element float_element(unsigned width, unsigned exponent_bits) {
  const unsigned sign_bit = width * 8 - 1;
  return {width, sign_bit - exponent_bits, uint64_t{1} << sign_bit,
          (uint64_t{1} << exponent_bits) - 1};
}

}  // namespace

Element element_of(DType dtype) {
  switch (dtype) {
    case DType::f64:
      return float_element(8, 11);
    case DType::f32:
      return float_element(4, 8);
    case DType::f16:
      return float_element(2, 5);
    case DType::bf16:
      return float_element(2, 8);
    case DType::f8_e4m3:
      return float_element(1, 4);
    case DType::f8_e5m2:
      return float_element(1, 5);
    default:
      return {.width = static_cast<unsigned>(size_of(dtype))};
  }
}

}  // namespace ckptfs::codec
