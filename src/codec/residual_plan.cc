#include "codec/residual_plan.h"

#include <cmath>
#include <optional>

#include "codec/histogram.h"
#include "codec/sample.h"
#include "codec/stream.h"

namespace ckptfs::codec {
namespace {

// A typical step should come to a few units: fewer wastes low bits, more slows the symbols down.
constexpr int kStepBits = 1;

// The scale at which this pair's step would vanish into the low bits; nothing if it has no say.
std::optional<int> level_of(const ResidualRule& rule, uint64_t value, uint64_t base) {
  if (value == base || (base & ~rule.element.sign_mask) == 0) return std::nullopt;
  const int64_t difference = rule.difference(value, base) >> rule.zero_bits;
  const auto magnitude = static_cast<uint64_t>(difference < 0 ? ~difference : difference - 1) + 1;
  return static_cast<int>(width_of(magnitude)) + rule.exponent(base);
}

struct Mean {
  double sum = 0;
  int count = 0;

  void add(std::optional<int> level) {
    sum += level.value_or(0);
    count += level ? 1 : 0;
  }
  double value() const { return count == 0 ? 0 : sum / count; }
  int rounded() const { return static_cast<int>(std::lround(value())); }
};

class Planner {
 public:
  explicit Planner(const Change& change) : change_(change), count_(change.count()) {
    sample_.reserve(std::min(count_, kSampleSize));
    for_each_sampled(count_, [&](size_t index) {
      sample_.push_back(
          {change.element.at(change.values, index), change.element.at(change.base, index), index});
    });
  }

  ResidualPlan best(const Rows& rows) const {
    ResidualPlan plan = with_one_scale(rule_for(change_.element.is_float()));
    if (change_.element.is_float()) {
      // Second moments change in proportion to their size, so their steps in ulps are all alike.
      const ResidualRule flat = rule_for(false);
      if (spread(flat, 1) < spread(plan.rule, 1) * 1.1) keep_smaller(plan, with_one_scale(flat));
    }
    // Chance alone gives runs a variance of about 0.15.
    if (rows.length != 0 && rows.count(count_) > 1 && spread(plan.rule, kSampleRunLength) > 0.4) {
      keep_smaller(plan, with_row_scales(plan.rule, rows));
    }
    return plan;
  }

 private:
  struct Pair {
    uint64_t value;
    uint64_t base;
    size_t index;
  };

  static void keep_smaller(ResidualPlan& plan, ResidualPlan other) {
    if (other.bytes < plan.bytes) plan = std::move(other);
  }

  ResidualRule rule_for(bool follows_exponent) const {
    const Element& element = change_.element;
    ResidualRule rule{element, follows_exponent};
    // Of values, not of differences: a sample may miss the few small steps, but not all values.
    uint64_t used_bits = element.is_float() ? uint64_t{1} << element.mantissa_bits : 1;
    for (const Pair& pair : sample_) used_bits |= pair.value | pair.base;
    rule.zero_bits = static_cast<unsigned>(std::countr_zero(used_bits));
    rule.max_shift = ResidualRule::shift_limit(element.width);
    if (follows_exponent) {
      // Beyond a whole binade, a difference grows only with the logarithm of the step.
      rule.max_shift =
          std::min(rule.max_shift, static_cast<int>(element.mantissa_bits - rule.zero_bits));
    }
    return rule;
  }

  // The variance of the mean level, among groups of `group` neighbours.
  double spread(const ResidualRule& rule, size_t group) const {
    double sum = 0;
    double squares = 0;
    double groups = 0;
    for (size_t first = 0; first + group <= sample_.size(); first += std::max<size_t>(group, 4)) {
      Mean mean;
      for (const Pair& pair : std::span(sample_).subspan(first, group)) {
        mean.add(level_of(rule, pair.value, pair.base));
      }
      if (mean.count * size_t{2} < group) continue;
      sum += mean.value();
      squares += mean.value() * mean.value();
      ++groups;
    }
    return groups == 0 ? 0 : (squares - sum * sum / groups) / groups;
  }

  ResidualPlan with_one_scale(ResidualRule rule) const {
    Mean mean;
    for (size_t i = 0; i < sample_.size(); i += 1 + sample_.size() / 512) {
      mean.add(level_of(rule, sample_[i].value, sample_[i].base));
    }
    rule.scale = std::max(mean.rounded() - kStepBits, 0);
    return tuned({rule});
  }

  ResidualPlan with_row_scales(ResidualRule rule, const Rows& rows) const {
    constexpr size_t kProbesPerRow = 32;
    const Element& element = change_.element;
    // Row scales are bytes, centred on the scale that suits the whole.
    rule.scale = std::max(rule.scale - 128, 0);
    ResidualPlan plan{rule, rows, Bytes(rows.count(count_))};
    for (size_t row = 0; row < plan.row_scales.size(); ++row) {
      const size_t end = rows.end(row, count_);
      const size_t stride = (end - rows.begin(row)) / kProbesPerRow / 2 * 2 + 1;
      Mean mean;
      for (size_t i = rows.begin(row); i < end; i += stride) {
        mean.add(level_of(rule, element.at(change_.values, i), element.at(change_.base, i)));
      }
      const int offset = mean.rounded() - kStepBits - kRowHeadroom - rule.scale;
      plan.row_scales[row] = static_cast<uint8_t>(std::clamp(offset, 0, 255));
    }
    plan.rule.scale += kRowHeadroom;
    plan = tuned(std::move(plan));
    const size_t scales = plan.row_scales.size();
    plan.bytes += 8 + estimate_symbol_bits(histogram_of(plan.row_scales), scales) / 8 *
                          static_cast<double>(scales);
    return plan;
  }

  // Walks the scale downhill.
  ResidualPlan tuned(ResidualPlan plan) const {
    Price best = price(plan);
    for (const int direction : {-1, 1}) {
      const int start = plan.rule.scale;
      while (plan.rule.scale + direction >= 0 && plan.rule.scale + direction <= kLargestScale) {
        plan.rule.scale += direction;
        const Price next = price(plan);
        if (next.burden >= best.burden) {
          plan.rule.scale -= direction;
          break;
        }
        best = next;
      }
      if (plan.rule.scale != start) break;
    }
    plan.bytes = 8 + best.bits / 8 * static_cast<double>(count_);
    return plan;
  }

  // For each value. The burden adds the time that longer symbols take to decode.
  struct Price {
    double bits;
    double burden;
  };

  Price price(const ResidualPlan& plan) const {
    return with_bit_instructions([&] {
      Histogram counts{};
      size_t raw_bits = 0;
      ResidualRule rule = plan.rule;
      for (const Pair& pair : sample_) {
        if (plan.rows.length != 0) {
          rule.scale = plan.rule.scale + plan.row_scales[plan.rows.of(pair.index)];
        }
        const Residual residual = rule.subtract(pair.value, pair.base);
        ++counts[residual.symbol];
        raw_bits += residual.shift;
      }
      raw_bits += size_t{counts[kEscape]} * (rule.element.bits() - rule.zero_bits);
      const double symbol_bits = estimate_symbol_bits(counts, count_);
      const double bits =
          symbol_bits + static_cast<double>(raw_bits) / static_cast<double>(sample_.size());
      return Price{bits, bits + 0.02 * symbol_bits + whole_bit_penalty(counts, count_)};
    });
  }

  static constexpr int kRowHeadroom = 3;  // lets tuning lower all the rows' scales

  Change change_;
  size_t count_;
  std::vector<Pair> sample_;
};

}  // namespace

ResidualPlan plan_residuals(const Change& change, const Rows& rows) {
  return Planner(change).best(rows);
}

}  // namespace ckptfs::codec
