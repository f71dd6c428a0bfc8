#include "ops/updates/adapter_merge.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "codec/matrix.h"
#include "formats/findings.h"
#include "formats/floats.h"

namespace ckptfs::ops {
namespace {

// Whole rows are held in memory, and one factor for each row or column.
constexpr uint64_t kMostMergedExtent = uint64_t{1} << 23;

struct MergeSpan {
  uint64_t first = 0;
  uint64_t count = 0;

  bool operator==(const MergeSpan&) const = default;
};

// Reads blocks of a factor or of its transpose, and keeps the last.
class FactorBlocks {
 public:
  FactorBlocks(const UpdateTensor& factor, bool transposed)
      : factor_(factor), transposed_(transposed) {}

  // Valid until the next call.
  codec::MatrixView block(MergeSpan rows, MergeSpan columns) {
    if (transposed_) std::swap(rows, columns);
    if (std::pair(rows, columns) != held_) {
      held_ = {rows, columns};
      values_ = codec::Matrix(rows.count, columns.count);
      const uint64_t width = factor_.tensor.elements() / factor_.tensor.shape[0];
      if (columns.count == width) {
        factor_.read(rows.first * width, std::span(values_.data(), values_.size()));
      } else {
        for (uint64_t row = 0; row < rows.count; ++row) {
          factor_.read((rows.first + row) * width + columns.first, values_.row(row));
        }
      }
    }
    return transposed_ ? values_.view().transposed() : values_.view();
  }

 private:
  const UpdateTensor& factor_;
  bool transposed_;
  std::pair<MergeSpan, MergeSpan> held_;
  codec::Matrix values_;
};

// Works through the target in bands of whole rows.
class AdapterMerger {
 public:
  AdapterMerger(const AdapterRecipe& recipe, uint64_t most_held)
      : recipe_(recipe),
        tensor_(*recipe.target.tensor),
        rows_(tensor_.shape[0]),
        columns_(tensor_.elements() / rows_),
        band_rows_(std::clamp<uint64_t>(kChunkElements / columns_, 1, rows_)),
        rank_step_(std::max<uint64_t>(1, most_held / std::max(band_rows_, columns_))) {
    if (!recipe.a) return;
    left_.emplace(recipe.transposed ? *recipe.a : *recipe.b, recipe.transposed);
    right_.emplace(recipe.transposed ? *recipe.b : *recipe.a, recipe.transposed);
  }

  void run(const EditSink& sink) {
    const std::vector<double> factors = slice_factors(sink);
    for (uint64_t row = 0; row < rows_; row += band_rows_) {
      std::vector<double> band = sum_from(row);
      if (!factors.empty()) {
        by_slice(row, band, [&](double& value, size_t slice) { value *= factors[slice]; });
      }
      Buffer stored(band.size() * size_of(tensor_.dtype));
      formats::from_doubles(tensor_.dtype, band, stored.span());
      sink.write(row * columns_, stored.view());
    }
  }

 private:
  std::vector<double> slice_factors(const EditSink& sink) {
    if (!recipe_.factors) return {};
    std::vector<double> factors(recipe_.factors->tensor.elements());
    recipe_.factors->read(0, std::span(factors));
    if (!recipe_.normalizes) return factors;
    std::vector<double> squares(factors.size());
    for (uint64_t row = 0; row < rows_; row += band_rows_) {
      sink.keep_alive();
      std::vector<double> band = sum_from(row);
      by_slice(row, band, [&](double value, size_t slice) { squares[slice] += value * value; });
    }
    for (size_t i = 0; i < factors.size(); ++i) factors[i] /= std::sqrt(squares[i]);
    return factors;
  }

  // Visits each value of a band with its index along the recipe's axis.
  template <typename Visit>
  void by_slice(uint64_t row, std::span<double> band, Visit visit) const {
    const uint64_t slices = tensor_.shape[recipe_.axis];
    const uint64_t run = recipe_.axis == 0 ? columns_ : columns_ / slices;
    uint64_t slice = recipe_.axis == 0 ? row : 0;
    for (size_t at = 0; at < band.size(); at += run) {
      for (double& value : band.subspan(at, run)) visit(value, slice);
      if (++slice == slices) slice = 0;
    }
  }

  // The band that starts at `row`, before any factors.
  std::vector<double> sum_from(uint64_t row) {
    const MergeSpan rows{row, std::min(band_rows_, rows_ - row)};
    std::vector<double> band(rows.count * columns_);
    if (recipe_.start) {
      recipe_.start->read(row * columns_, std::span(band));
    } else {
      recipe_.target.read(row * columns_, std::span(band));
    }
    const auto add = [&](const double* terms) {
      for (size_t i = 0; i < band.size(); ++i) band[i] += recipe_.scale * terms[i];
    };
    if (recipe_.a) {
      const uint64_t rank = recipe_.a->tensor.shape[0];
      for (uint64_t first = 0; first < rank; first += rank_step_) {
        const MergeSpan ranks{first, std::min(rank_step_, rank - first)};
        add(codec::product(left_->block(rows, ranks), right_->block(ranks, {0, columns_})).data());
      }
    } else if (recipe_.b) {
      std::vector<double> terms(band.size());
      recipe_.b->read(row * columns_, std::span(terms));
      add(terms.data());
    }
    return band;
  }

  const AdapterRecipe& recipe_;
  const formats::Tensor& tensor_;
  uint64_t rows_;
  uint64_t columns_;
  uint64_t band_rows_;
  uint64_t rank_step_;
  std::optional<FactorBlocks> left_;
  std::optional<FactorBlocks> right_;
};

}  // namespace

Edit merge_edit(AdapterRecipe recipe, uint64_t most_held) {
  const TagTensor target = recipe.target;
  const formats::Tensor& tensor = *target.tensor;
  // An 8-bit float weight means nothing without the scale that is stored beside it.
  if (!is_float(tensor.dtype) || size_of(tensor.dtype) == 1) {
    fail(ENOTSUP, "{} is quantized ({}); apply the adapter to the unquantized model",
         formats::quoted_name(tensor.name), name_of(tensor.dtype));
  }
  if (tensor.elements() == 0) return {target, [](const EditSink&) {}};
  if (tensor.elements() / tensor.shape[0] > kMostMergedExtent ||
      (recipe.factors && recipe.factors->tensor.elements() > kMostMergedExtent)) {
    fail(EFBIG, "{} has over the limit of {} rows or columns", formats::quoted_name(tensor.name),
         kMostMergedExtent);
  }
  return {target, [most_held, recipe = std::move(recipe)](const EditSink& sink) {
            AdapterMerger(recipe, most_held).run(sink);
          }};
}

}  // namespace ckptfs::ops
