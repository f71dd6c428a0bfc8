#include "support/adapters.h"

#include <cmath>
#include <random>

#include "codec/prediction.h"

namespace ckptfs::test {
namespace {

std::vector<float> normal_floats(size_t count, float mean, float deviation, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::normal_distribution<float> normal(mean, deviation);
  std::vector<float> floats(count);
  for (float& value : floats) value = normal(random);
  return floats;
}

template <typename Change>
NamedTensor with_each_row(NamedTensor matrix, Change change) {
  std::vector<float> row(matrix.shape[1]);
  for (size_t i = 0; i < matrix.shape[0]; ++i) {
    codec::widen(matrix.dtype, matrix.values, i * row.size(), 1, row);
    change(i, row);
    codec::narrow(matrix.dtype, row, matrix.values, i * row.size());
  }
  return matrix;
}

}  // namespace

NamedTensor random_matrix(std::string name, DType dtype, size_t rows, size_t columns) {
  NamedTensor matrix{
      std::move(name), dtype, {rows, columns}, Bytes(rows * columns * size_of(dtype))};
  codec::narrow(dtype, normal_floats(rows * columns, 0, 0.02F, rows), matrix.values, 0);
  return matrix;
}

NamedTensor with_lora(NamedTensor matrix, size_t rank, uint64_t seed) {
  const size_t columns = matrix.shape[1];
  const auto up = normal_floats(matrix.shape[0] * rank, 0, 0.002F, 1000 + seed);
  const auto down =
      normal_floats(rank * columns, 0, 1 / std::sqrt(static_cast<float>(rank)), 2000 + seed);
  return with_each_row(std::move(matrix), [&](size_t i, std::vector<float>& row) {
    for (size_t j = 0; j < columns; ++j) {
      float sum = 0;
      for (size_t k = 0; k < rank; ++k) sum += up[i * rank + k] * down[j * rank + k];
      row[j] += sum;
    }
  });
}

NamedTensor with_scales(NamedTensor matrix, bool by_row, uint64_t seed) {
  const auto scales = normal_floats(matrix.shape[by_row ? 0 : 1], 1, 0.05F, 3000 + seed);
  return with_each_row(std::move(matrix), [&](size_t i, std::vector<float>& row) {
    for (size_t j = 0; j < row.size(); ++j) row[j] *= scales[by_row ? i : j];
  });
}

}  // namespace ckptfs::test
