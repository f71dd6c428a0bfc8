#pragma once

// Made-up matrices of f32, bf16 or f16, and adapters merged into them as trainers do it.

#include "support/checkpoints.h"

namespace ckptfs::test {

NamedTensor random_matrix(std::string name, DType dtype, size_t rows, size_t columns);

// Adds a product of random factors, about a tenth the size of the weights.
NamedTensor with_lora(NamedTensor matrix, size_t rank, uint64_t seed);
// Multiplies each row, or each column, by a number near 1.
NamedTensor with_scales(NamedTensor matrix, bool by_row, uint64_t seed);

}  // namespace ckptfs::test
