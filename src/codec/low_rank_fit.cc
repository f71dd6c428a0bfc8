#include "codec/low_rank_fit.h"

#include <cmath>
#include <numeric>

#include "codec/row_sums.h"
#include "codec/subspace.h"

namespace ckptfs::codec {
namespace {

// The relative variance that the trainer's own f32 product adds.
constexpr double kProductVariance = 4e-14;
// Past this rank a second descent costs more time than the bytes that it saves are worth.
constexpr size_t kHighestRankOfTwoDescents = 32;
constexpr size_t kFitChunkValues = 16384;
constexpr size_t kFewestChunkRows = 16;

// How much each value changed, and how far rounding blurs that.
struct Observed {
  Matrix change;
  Matrix variance;
  double noise = 0;  // the mean variance, allowing for a base that was rounded too
};

Observed observe(const Update& update, const Grid& grid) {
  const DType dtype = update.shape.dtype;
  const Spacing spacing(dtype);
  Observed seen{Matrix(grid.rows, grid.columns), Matrix(grid.rows, grid.columns)};
  std::vector<float> values(grid.columns);
  std::vector<float> base(grid.columns);
  double noise = 0;
  for (size_t i = 0; i < grid.rows; ++i) {
    widen(dtype, update.values, grid.first + i * grid.row_step, grid.column_step, values);
    widen(dtype, update.base, grid.first + i * grid.row_step, grid.column_step, base);
    const auto [variance, energy] =
        measure_changes(values, base, spacing, seen.change.row(i), seen.variance.row(i));
    noise += 2 * variance + energy * kProductVariance;
  }
  seen.noise = noise / static_cast<double>(seen.change.size());
  return seen;
}

// How many of `energies` are more than noise would give a matrix of this size.
size_t count_above_noise(std::span<const double> energies, const Observed& seen) {
  const double edge = std::sqrt(seen.change.rows()) + std::sqrt(seen.change.columns());
  return std::ranges::count_if(energies,
                               [&](double energy) { return energy > seen.noise * edge * edge; });
}

// A change to a few rows or columns has a low rank too, but sparse deltas serve it better.
size_t changed_lines(const MatrixView& change) {
  constexpr size_t kFewestChangedDivisor = 8;
  size_t lines = 0;
  for (size_t i = 0; i < change.rows; ++i) {
    size_t changed = 0;
    for (size_t j = 0; j < change.columns; ++j) changed += change.at(i, j) != 0 ? 1 : 0;
    lines += changed * kFewestChangedDivisor > change.columns ? 1 : 0;
  }
  return lines;
}

// What is left without the `count` rows that changed most.
double energy_beyond_rows(const MatrixView& change, size_t count) {
  std::vector<double> energies(change.rows);
  for (size_t i = 0; i < change.rows; ++i) {
    for (size_t j = 0; j < change.columns; ++j) energies[i] += change.at(i, j) * change.at(i, j);
  }
  std::ranges::sort(energies);
  return std::accumulate(energies.begin(), energies.end() - static_cast<ptrdiff_t>(count), 0.0);
}

// The variance that a fit's own error adds to every value. It shows where rounding is finest.
double error_floor(const Matrix& error, const Matrix& variance) {
  constexpr size_t kProbes = 400;
  constexpr double kLeastShareOfMedian = 0.01;
  std::vector<std::pair<double, double>> probes;
  for (size_t i = 0; i < error.size(); i += error.size() / kProbes | 1) {
    probes.emplace_back(variance.data()[i], error.data()[i] * error.data()[i]);
  }
  const auto median = probes.begin() + std::ssize(probes) / 2;
  const auto finest = probes.begin() + std::ssize(probes) / 10;
  std::ranges::nth_element(probes, median);
  std::nth_element(probes.begin(), finest, median);
  double sum = 0;
  for (auto probe = probes.begin(); probe <= finest; ++probe) sum += probe->second;
  return std::max(sum / static_cast<double>(finest - probes.begin() + 1),
                  median->first * kLeastShareOfMedian);
}

size_t chunk_rows(size_t columns) {
  return std::max(kFewestChunkRows, kFitChunkValues / columns);
}

// Least squares that trusts small values more, since rounding blurs them less.
class RowFitter {
 public:
  RowFitter(const MatrixView& basis, const MatrixView& inverse)
      : basis_(basis), inverse_(inverse) {}

  // Puts each row's coordinates in a column of `out`.
  void fit(const MatrixView& change, const MatrixView& variance, Matrix& out) {
    for (size_t top = 0; top < change.rows; top += chunk_rows(change.columns)) {
      const size_t rows = std::min(chunk_rows(change.columns), change.rows - top);
      fit_chunk(Matrix(change.some_rows(top, rows)), Matrix(variance.some_rows(top, rows)), out,
                top);
    }
  }

  // The same for a few rows, from column `first` on.
  void fit_chunk(Matrix change, Matrix variance, Matrix& out, size_t first) {
    const Matrix found = coordinates(std::move(change), std::move(variance));
    for (size_t i = 0; i < found.rows(); ++i) {
      for (size_t k = 0; k < out.rows(); ++k) out.row(k)[first + i] = found.row(i)[k];
    }
  }

  // Of a coordinate in an orthonormal basis. Digits below it would be noise.
  double standard_error() const { return std::sqrt(variance_sum_ / std::max(chunks_, 1.0)); }

 private:
  Matrix coordinates(Matrix error, Matrix variance) {
    Matrix found = product(error.view(), inverse_);
    const Matrix fitted = product(found.view(), basis_);
    add_multiple(fitted.all(), -1, error.all());
    const double floor = error_floor(error, variance);
    Matrix& weights = variance;
    const double total = invert_each(weights.all(), floor);
    if (total == 0) return found;
    variance_sum_ += static_cast<double>(weights.size()) / total;
    ++chunks_;
    descend(weights, error, found);
    if (basis_.rows <= kHighestRankOfTwoDescents) descend(weights, error, found);
    return found;
  }

  // Each row goes down its gradient as far as pays.
  void descend(const Matrix& weights, Matrix& error, Matrix& found) const {
    Matrix pull(error.rows(), error.columns());
    multiply_each(weights.all(), error.all(), pull.all());
    const Matrix direction = product(pull.view(), inverse_);
    const Matrix effect = product(direction.view(), basis_);
    for (size_t i = 0; i < error.rows(); ++i) {
      const double length = best_multiple(effect.row(i), error.row(i), weights.row(i));
      if (!std::isfinite(length)) continue;
      add_multiple(effect.row(i), -length, error.row(i));
      add_multiple(direction.row(i), length, found.row(i));
    }
  }

  MatrixView basis_;
  MatrixView inverse_;
  double variance_sum_ = 0;
  double chunks_ = 0;
};

// Replaces an orthonormal basis of the rows with one of the columns. Returns the standard error of
// each new vector's entries.
std::vector<double> alternate(const MatrixView& change, const MatrixView& variance, Matrix& basis) {
  Matrix other(basis.rows(), change.rows);
  RowFitter fitter(basis.view(), basis.view().transposed());
  fitter.fit(change, variance, other);
  std::vector<double> errors = orthonormalize(other);
  for (double& error : errors) error = fitter.standard_error() / error;
  basis = std::move(other);
  return errors;
}

int exponent_of(double magnitude) {
  constexpr double kFarBeyondF32 = 0x1p300;
  return std::ilogb(std::fmin(std::fmax(magnitude, 1 / kFarBeyondF32), kFarBeyondF32));
}

// The least exponent at which the numbers are sure to fit `bits` bits, if they are finite.
std::optional<int> finest_exponent(const Matrix& factor, unsigned bits) {
  double largest = 0;
  for (const double number : factor.all()) {
    if (!std::isfinite(number)) return std::nullopt;
    largest = std::max(largest, std::abs(number));
  }
  return exponent_of(largest) + 3 - static_cast<int>(bits);
}

// Rounds to multiples of 2^step, counted in units of 2^exponent.
void quantize(std::span<double> numbers, int step, int exponent) {
  const double down = std::ldexp(1.0, -step);
  const double up = std::ldexp(1.0, step - exponent);
  for (double& number : numbers) number = std::rint(number * down) * up;
}

}  // namespace

std::optional<size_t> sampled_rank(const Update& update, size_t rows) {
  constexpr size_t kFewestLines = 8;
  const size_t columns = std::max<size_t>(2 * rows, 64);
  const Grid grid = sample_grid(update, std::min(rows, update.shape.row_elements), columns);
  if (grid.rows < kFewestLines) return std::nullopt;
  const Observed seen = observe(update, grid);
  const MatrixView change = seen.change.view();
  const size_t lines = std::min(changed_lines(change), changed_lines(change.transposed()));
  if (lines < kFewestLines) return std::nullopt;

  const std::vector<double> energies = energies_of(change);
  const size_t rank = count_above_noise(energies, seen);
  if (rank == 0 || 3 * rank > 2 * lines) return std::nullopt;
  const double rest =
      std::accumulate(energies.begin() + static_cast<ptrdiff_t>(rank), energies.end(), 0.0);
  const auto freedom = static_cast<double>((grid.rows - rank) * (grid.columns - rank));
  const bool is_noise = rest <= seen.noise * freedom;
  // Factors must explain much more than as many single rows would.
  const bool matters = 2 * rest < energy_beyond_rows(change, rank);
  return is_noise && matters ? std::optional(rank) : std::nullopt;
}

std::optional<RightFactor> RightFactor::fit(const Update& update, size_t rank_seen) {
  constexpr size_t kSpareDirections = 12;
  const Grid grid = sample_grid(update, SIZE_MAX, SIZE_MAX);
  const Observed seen = observe(update, grid);
  const Directions leading =
      leading_directions(seen.change.view(),
                         std::min({rank_seen * 5 / 4 + kSpareDirections, grid.rows, grid.columns}));
  const size_t rank = std::min(kHighestRank, count_above_noise(leading.energies, seen));
  if (rank == 0) return std::nullopt;

  Matrix basis(leading.rows.view().some_rows(0, rank));
  alternate(seen.change.view(), seen.variance.view(), basis);
  const std::vector<double> errors =
      alternate(seen.change.view().transposed(), seen.variance.view().transposed(), basis);
  const std::optional<int> finest = finest_exponent(basis, kRightFactorBits);
  if (!finest) return std::nullopt;

  // Steps beyond the typical entry would round a direction away.
  const int coarsest = exponent_of(1 / std::sqrt(grid.columns));
  RightFactor factor;
  // A factor that is too large for a block loses digits until it fits.
  for (int lost = 0; factor.block_.empty(); ++lost) {
    if (lost == kRightFactorBits) return std::nullopt;
    const auto step = [&](double error) {
      return std::max(*finest, std::min(exponent_of(error) + lost, coarsest));
    };
    factor.exponent_ = step(std::ranges::min(errors));
    factor.basis_ = Matrix(basis.view());
    for (size_t k = 0; k < rank; ++k) {
      quantize(factor.basis_.row(k), std::max(step(errors[k]), factor.exponent_), factor.exponent_);
    }
    factor.block_ = write_right_factor(factor.basis_).value_or(Bytes());
  }
  const double unit = std::ldexp(1.0, factor.exponent_);
  for (double& number : factor.basis_.all()) number *= unit;
  factor.inverse_ = pseudo_inverse(factor.basis_.view());
  return factor;
}

std::optional<Encoded> RightFactor::encode(const Update& update) const {
  const Rows rows = update.rows();
  Matrix left(basis_.rows(), rows.count(update.count()));
  const auto fit_piece = [&](RowFitter& fitter, const Grid& grid) {
    // A chunk at a time, which stays in the CPU's cache.
    for (size_t top = 0; top < grid.rows; top += chunk_rows(grid.columns)) {
      Grid chunk = grid;
      chunk.first += top * grid.row_step;
      chunk.rows = std::min(chunk_rows(grid.columns), grid.rows - top);
      Observed seen = observe(update, chunk);
      fitter.fit_chunk(std::move(seen.change), std::move(seen.variance), left,
                       rows.of(chunk.first));
    }
  };
  RowFitter whole(basis_.view(), inverse_.view());
  if (update.whole_rows() != 0) fit_piece(whole, sample_grid(update, SIZE_MAX, SIZE_MAX));
  double error = whole.standard_error();

  const size_t tail = update.head() + update.whole_rows() * rows.length;
  for (const auto& [first, end] :
       {std::pair<size_t, size_t>(0, update.head()), {tail, update.count()}}) {
    if (first == end) continue;
    const MatrixView part =
        basis_.view().some_columns((first + rows.first_column) % rows.length, end - first);
    const Matrix inverse = pseudo_inverse(part);
    RowFitter partial(part, inverse.view());
    fit_piece(partial, {.first = first, .rows = 1, .columns = end - first});
    if (error == 0) error = partial.standard_error();
  }

  const std::optional<int> finest = finest_exponent(left, left_factor_bits(left.rows()));
  if (!finest) return std::nullopt;
  const int step = std::max(*finest, exponent_of(2 * error));
  quantize(left.all(), step, step);
  return write_low_rank(update, left, step + exponent_, block_);
}

}  // namespace ckptfs::codec
