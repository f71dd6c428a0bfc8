#pragma once

// The linear algebra behind low-rank fits. Only encoders use it, so its rounding may vary.

#include "codec/matrix.h"

namespace ckptfs::codec {

// The squares of the singular values, one for each row, largest first.
std::vector<double> energies_of(const MatrixView& matrix);

// Makes each row a unit vector at right angles to those above it, or zero if nothing is left of it.
// Returns the lengths that they were divided by.
std::vector<double> orthonormalize(Matrix& rows);

struct Directions {
  Matrix rows;  // orthonormal
  std::vector<double> energies;
};
// The `count` leading right singular vectors, by a randomized range finder. The last few are poor.
Directions leading_directions(const MatrixView& matrix, size_t count);

// What a row is multiplied by to get its least-squares coordinates in the rows of `basis`.
// Directions that the basis barely spans are left out.
Matrix pseudo_inverse(const MatrixView& basis);

}  // namespace ckptfs::codec
