#pragma once

#include "base/bytes.h"

namespace ckptfs::codec {

// Borrows its numbers.
struct MatrixView {
  const double* data = nullptr;
  size_t rows = 0;
  size_t columns = 0;
  size_t row_step = 0;
  size_t column_step = 1;

  const double& at(size_t row, size_t column) const {
    return data[row * row_step + column * column_step];
  }
  MatrixView transposed() const { return {data, columns, rows, column_step, row_step}; }
  MatrixView some_rows(size_t first, size_t count) const {
    return {data + first * row_step, count, columns, row_step, column_step};
  }
  MatrixView some_columns(size_t first, size_t count) const {
    return transposed().some_rows(first, count).transposed();
  }
};

// Owns its numbers, which lie row after row and start out uninitialized.
class Matrix {
 public:
  Matrix() = default;
  Matrix(size_t rows, size_t columns)
      : buffer_(rows * columns * sizeof(double)), rows_(rows), columns_(columns) {}
  explicit Matrix(const MatrixView& from) : Matrix(from.rows, from.columns) {
    for (size_t i = 0; i < rows_; ++i) {
      for (size_t j = 0; j < columns_; ++j) row(i)[j] = from.at(i, j);
    }
  }

  size_t rows() const { return rows_; }
  size_t columns() const { return columns_; }
  size_t size() const { return rows_ * columns_; }
  double* data() { return reinterpret_cast<double*>(buffer_.data()); }
  const double* data() const { return reinterpret_cast<const double*>(buffer_.data()); }
  std::span<double> row(size_t index) { return {data() + index * columns_, columns_}; }
  std::span<const double> row(size_t index) const { return {data() + index * columns_, columns_}; }
  std::span<double> all() { return {data(), size()}; }
  std::span<const double> all() const { return {data(), size()}; }
  MatrixView view() const { return {data(), rows_, columns_, columns_}; }

 private:
  Buffer buffer_;
  size_t rows_ = 0;
  size_t columns_ = 0;
};

// Runs on the best vector unit at hand, so its rounding varies. It is exact, and so the same
// everywhere, for whole numbers whose products' magnitudes add up to at most 2^53.
Matrix product(const MatrixView& left, const MatrixView& right);

}  // namespace ckptfs::codec
