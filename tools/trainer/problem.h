#pragma once

#include <Eigen/SparseCore>

#include "trainer/settings.h"

namespace ckptfs::trainer {

using Vector = Eigen::VectorXf;

// L2-regularized logistic regression on generated data that looks like bags of words: a few
// features are common and most are rare. Immutable.
class Problem {
 public:
  explicit Problem(const Settings& settings);

  double regularization() const { return 1.0 / static_cast<double>(labels_.size()); }
  // The mean over all examples, with the penalty.
  double loss(const Vector& weights) const;
  // Adds `scale` times the gradient of one example's loss, without the penalty.
  void add_gradient(Eigen::Index example, const Vector& weights, double scale, Vector& sum) const;

 private:
  Eigen::SparseMatrix<float, Eigen::RowMajor> examples_;
  Vector labels_;  // 1 or -1
};

}  // namespace ckptfs::trainer
