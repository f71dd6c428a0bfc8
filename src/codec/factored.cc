#include "codec/factored.h"

#include <array>
#include <cmath>

#include "codec/dense.h"
#include "codec/histogram.h"
#include "codec/residuals.h"

namespace ckptfs::codec {
namespace {

// A value's level is its magnitude's exponent and this many bits of its mantissa: a logarithm.
constexpr unsigned kLevelFractionBits = 3;
constexpr size_t kProbedRows = 32;
constexpr size_t kProbedColumns = 64;
constexpr double kBytesPerFactor = 0.8;
constexpr double kNanosPerFactorSum = 0.2;

struct Levelling {
  explicit Levelling(const Element& element)
      : sign(element.sign_mask), shift(element.mantissa_bits - kLevelFractionBits) {}

  int32_t level(uint64_t value) const { return static_cast<int32_t>((value & ~sign) >> shift); }

  uint64_t sign;
  unsigned shift;
};

// The mean level of a row or column, and a vote on its sign.
struct FactorTally {
  int32_t levels = 0;
  int32_t negatives = 0;

  uint64_t factor(size_t count, const Levelling& levelling) const {
    const auto mean = std::lround(static_cast<double>(levels) / static_cast<double>(count));
    const uint64_t sign = 2 * static_cast<size_t>(negatives) > count ? levelling.sign : 0;
    return (static_cast<uint64_t>(mean) << levelling.shift) + sign;
  }
};

template <typename T>
struct LineFactors {
  std::vector<T> rows;
  std::vector<T> columns;
};

template <typename T>
LineFactors<T> fit_factors(const Levelling levelling, ByteView values, const Rows& rows) {
  const size_t count = values.size() / sizeof(T);
  const auto at = [values](size_t index) { return load<T>(&values[index * sizeof(T)]); };
  LineFactors<T> factors;
  std::vector<FactorTally> columns(rows.length);
  // Signs are relative to those of the first whole row.
  const size_t reference = rows.begin(1);
  for (size_t row = 0; row < rows.count(count); ++row) {
    const size_t begin = rows.begin(row);
    const size_t length = rows.end(row, count) - begin;
    const size_t first_column = row == 0 ? rows.first_column : 0;
    FactorTally own;
    for (size_t i = 0; i < length; ++i) {
      own.levels += levelling.level(at(begin + i));
      own.negatives += (at(begin + i) ^ at(reference + first_column + i)) >> (8 * sizeof(T) - 1);
    }
    const auto factor = static_cast<T>(own.factor(length, levelling));
    const int32_t level = levelling.level(factor);
    FactorTally* const column = &columns[first_column];
    for (size_t i = 0; i < length; ++i) {
      column[i].levels += levelling.level(at(begin + i)) - level;
      column[i].negatives += (at(begin + i) ^ factor) >> (8 * sizeof(T) - 1);
    }
    factors.rows.push_back(factor);
  }
  for (const FactorTally& column : columns) {
    factors.columns.push_back(static_cast<T>(column.factor(count / rows.length, levelling)));
  }
  return factors;
}

template <typename T>
void add_factors(const LineFactors<T>& factors, const Rows& rows, MutableBytes values) {
  // A fixed count lets the compiler use vectors.
  using Strip = std::array<T, 32 / sizeof(T)>;
  const size_t count = values.size() / sizeof(T);
  for (size_t row = 0; row < factors.rows.size(); ++row) {
    const T factor = factors.rows[row];
    const T* const columns = &factors.columns[row == 0 ? rows.first_column : 0];
    uint8_t* const out = &values[rows.begin(row) * sizeof(T)];
    const size_t length = rows.end(row, count) - rows.begin(row);
    size_t i = 0;
    for (Strip strip; i + strip.size() <= length; i += strip.size()) {
      for (size_t j = 0; j < strip.size(); ++j) strip[j] = factor + columns[i + j];
      store(out + i * sizeof(T), strip);
    }
    for (; i < length; ++i) store<T>(out + i * sizeof(T), factor + columns[i]);
  }
}

template <typename T>
MutableBytes bytes_of_factors(std::vector<T>& factors) {
  return {reinterpret_cast<uint8_t*>(factors.data()), factors.size() * sizeof(T)};
}

// What a two-way analysis of variance says that the factors save for each value.
double explained_bits(const std::array<std::array<double, kProbedColumns>, kProbedRows>& levels) {
  std::array<double, kProbedColumns> column_sums{};
  double squares = 0;
  double row_squares = 0;
  double sum = 0;
  for (const auto& row : levels) {
    double row_sum = 0;
    for (size_t j = 0; j < kProbedColumns; ++j) {
      row_sum += row[j];
      column_sums[j] += row[j];
      squares += row[j] * row[j];
    }
    sum += row_sum;
    row_squares += row_sum * row_sum / kProbedColumns;
  }
  double column_squares = 0;
  for (const double column : column_sums) column_squares += column * column / kProbedRows;
  const double grand = sum * sum / (kProbedRows * kProbedColumns);
  const double all = (squares - grand) / (kProbedRows * kProbedColumns - 1);
  const double left =
      (squares - row_squares - column_squares + grand) / ((kProbedRows - 1) * (kProbedColumns - 1));
  // A step of one level is as fine as the prediction gets.
  return portable_log2((all + 1) / (left + 1)) / 2;
}

}  // namespace

double estimate_factored_saving(const Element& element, ByteView values, const Rows& rows) {
  const size_t count = element.count(values);
  if (!element.is_float() || (element.width != 2 && element.width != 4) ||
      rows.length < kProbedColumns || count / rows.length < kProbedRows + 1) {
    return 0;
  }
  const Levelling levelling(element);
  const size_t row_step = (count / rows.length - 1) / kProbedRows;
  std::array<std::array<double, kProbedColumns>, kProbedRows> levels;
  for (size_t i = 0; i < kProbedRows; ++i) {
    for (size_t j = 0; j < kProbedColumns; ++j) {
      // Four runs of neighbours touch few cache lines.
      const size_t column = j / 16 * (rows.length / 4) + j % 16;
      levels[i][j] = levelling.level(element.at(values, rows.begin(1 + i * row_step) + column));
      if (levels[i][j] == 0) return 0;  // Zeros have no logarithm, and cost little in planes.
    }
  }
  const double saving = explained_bits(levels) / 8 * static_cast<double>(count) -
                        kBytesPerFactor * static_cast<double>(rows.length + rows.count(count));
  const double slowdown = nanos::kPerVectorResidualByte * static_cast<double>(values.size());
  return saving > slowdown * kBytesPerNano ? saving : 0;
}

Proposal propose_factored(const Element& element, ByteView values, const Rows& rows) {
  Proposal proposal{.nanos = kNanosPerFactorSum * static_cast<double>(element.count(values))};
  write_rows(rows, proposal.out);
  Buffer predicted(values.size());
  with_word(element.width, [&]<typename T>(T) {
    LineFactors<T> factors = fit_factors<T>(Levelling(element), values, rows);
    add_factors(factors, rows, predicted.span());
    proposal.append(propose_dense(element, bytes_of_factors(factors.rows)));
    proposal.append(propose_dense(element, bytes_of_factors(factors.columns)));
  });
  const Change change{element, values, predicted.view()};
  write_residuals(change, plan_residuals(change, {}), proposal);
  return proposal;
}

void read_factored(const Element& element, WireReader& in, MutableBytes values) {
  const Rows rows = read_rows(in);
  with_word(element.width, [&]<typename T>(T) {
    LineFactors<T> factors{std::vector<T>(rows.count(element.count(values))),
                           std::vector<T>(rows.length)};
    read_dense(element, in, bytes_of_factors(factors.rows));
    read_dense(element, in, bytes_of_factors(factors.columns));
    add_factors(factors, rows, values);
  });
  apply_residuals(element, in, values);
}

}  // namespace ckptfs::codec
