#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::test {

struct NamedTensor {
  std::string name;
  DType dtype = DType::f32;
  std::vector<uint64_t> shape;
  Bytes values;  // row-major
};

// A whole safetensors file, with the values in the order given.
Bytes safetensors_bytes(const std::vector<NamedTensor>& tensors);

// Bell-shaped values with a deviation of 0.02, like trained weights. `dtype` is f32 or bf16.
NamedTensor random_weights(std::string name, DType dtype, std::vector<uint64_t> shape,
                           uint64_t seed);

// Like a training step: each value changes with probability `fraction`, by a small amount that is
// never rounded away. For f32 and bf16 tensors.
void nudge(NamedTensor& tensor, double fraction, uint64_t seed);
void nudge(std::vector<NamedTensor>& tensors, double fraction, uint64_t seed);

}  // namespace ckptfs::test
