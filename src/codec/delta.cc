#include "codec/delta.h"

#include "base/error.h"
#include "codec/residuals.h"
#include "codec/sample.h"
#include "codec/sparse.h"

namespace ckptfs::codec {
namespace {

// Between these shares of changed values, either kind of delta may win.
constexpr double kLeastDenseShare = 0.15;
constexpr double kMostSparseShare = 0.45;

double sampled_changed_share(const Change& change) {
  size_t changed = 0;
  for_each_sampled(change.count(), [&](size_t index) {
    changed += change.element.at(change.values, index) != change.element.at(change.base, index);
  });
  return static_cast<double>(changed) / static_cast<double>(std::min(change.count(), kSampleSize));
}

}  // namespace

void keep_better(std::optional<Candidate>& best, Candidate other) {
  if (!best || other.proposal.burden() < best->proposal.burden()) best = std::move(other);
}

std::optional<Candidate> propose_delta(const Change& change, const Rows& rows, double size_limit) {
  std::optional<Candidate> best;
  double share = sampled_changed_share(change);
  std::optional<Scratch<uint32_t>> changed;
  if (share <= kMostSparseShare) {
    changed = changed_positions(change);
    share = static_cast<double>(changed->size()) / static_cast<double>(change.count());
  }
  if (std::optional<Proposal> by_row = propose_changed_rows(change, rows, share)) {
    best = {Coding::sparse_delta, std::move(*by_row)};
  }
  const bool rows_fit = best.has_value();
  if (changed && (!rows_fit || estimate_sparse(change, changed->view()) <
                                   static_cast<double>(best->proposal.size()))) {
    keep_better(best, {Coding::sparse_delta, propose_changed_values(change, changed->view())});
  }
  if (rows_fit || share < kLeastDenseShare) return best;

  const ResidualPlan plan = plan_residuals(change, rows);
  if (plan.bytes < (best ? best->proposal.burden() : size_limit)) {
    Proposal dense;
    write_residuals(change, plan, dense);
    keep_better(best, {Coding::dense_delta, std::move(dense)});
  }
  return best;
}

double estimate_delta_bytes(const Change& change, const Rows& rows) {
  const double share = sampled_changed_share(change);
  if (share > kMostSparseShare) return plan_residuals(change, rows).bytes;
  const double sparse = estimate_sparse(change, changed_positions(change).view());
  return share < kLeastDenseShare ? sparse : std::min(sparse, plan_residuals(change, rows).bytes);
}

void apply_delta(Coding coding, const Element& element, WireReader& in, MutableBytes values) {
  if (coding == Coding::sparse_delta) {
    apply_sparse(element, in, values);
  } else if (coding == Coding::dense_delta) {
    apply_residuals(element, in, values);
  } else {
    fail_damaged("a block holds {} where a delta belongs", name_of(coding));
  }
}

}  // namespace ckptfs::codec
