#include "codec/subspace.h"

#include <Eigen/Eigenvalues>
#include <random>

namespace ckptfs::codec {
namespace {

// Eigenvalues come in rising order. Large products go through product(), which can use AVX2.
using Solver = Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd>;

Solver solve_gram(const MatrixView& rows, int options) {
  const Matrix gram = product(rows, rows.transposed());
  const auto size = static_cast<Eigen::Index>(rows.rows);
  return Solver(Eigen::Map<const Eigen::MatrixXd>(gram.data(), size, size), options);
}

std::vector<double> falling_eigenvalues(const Solver& solver) {
  const double* values = solver.eigenvalues().data();
  return {std::reverse_iterator(values + solver.eigenvalues().size()),
          std::reverse_iterator(values)};
}

// As rows, in the order of falling_eigenvalues().
Matrix falling_eigenvectors(const Solver& solver) {
  const auto size = static_cast<size_t>(solver.eigenvalues().size());
  Matrix vectors(size, size);
  for (size_t i = 0; i < size; ++i) {
    std::copy_n(solver.eigenvectors().data() + (size - 1 - i) * size, size, vectors.row(i).data());
  }
  return vectors;
}

Eigen::Map<Eigen::VectorXd> vector_of(std::span<double> row) {
  return {row.data(), static_cast<Eigen::Index>(row.size())};
}

}  // namespace

std::vector<double> energies_of(const MatrixView& matrix) {
  return falling_eigenvalues(solve_gram(matrix, Eigen::EigenvaluesOnly));
}

std::vector<double> orthonormalize(Matrix& rows) {
  std::vector<double> lengths;
  for (size_t i = 0; i < rows.rows(); ++i) {
    auto row = vector_of(rows.row(i));
    for (size_t above = 0; above < i; ++above) {
      const auto unit = vector_of(rows.row(above));
      row -= row.dot(unit) * unit;
    }
    lengths.push_back(row.norm());
    if (lengths.back() > 0) row /= lengths.back();
  }
  return lengths;
}

Directions leading_directions(const MatrixView& matrix, size_t count) {
  Matrix mix(count, matrix.rows);
  std::mt19937_64 random(count);
  for (double& weight : std::span(mix.data(), mix.size())) {
    weight = static_cast<double>(static_cast<int64_t>(random())) * 0x1p-63;
  }
  Matrix across = product(mix.view(), matrix);
  orthonormalize(across);
  Matrix down(product(matrix, across.view().transposed()).view().transposed());
  orthonormalize(down);
  const Matrix sketch = product(down.view(), matrix);

  const Solver solver = solve_gram(sketch.view(), Eigen::ComputeEigenvectors);
  Directions found{product(falling_eigenvectors(solver).view(), sketch.view()),
                   falling_eigenvalues(solver)};
  orthonormalize(found.rows);
  return found;
}

Matrix pseudo_inverse(const MatrixView& basis) {
  constexpr double kFaintest = 1e-6;
  const Solver solver = solve_gram(basis, Eigen::ComputeEigenvectors);
  const std::vector<double> values = falling_eigenvalues(solver);
  Matrix vectors = falling_eigenvectors(solver);
  for (size_t i = 0; i < values.size(); ++i) {
    vector_of(vectors.row(i)) *= values[i] > kFaintest * values[0] ? 1 / std::sqrt(values[i]) : 0;
  }
  return product(basis.transposed(), product(vectors.view().transposed(), vectors.view()).view());
}

}  // namespace ckptfs::codec
