#include "trainer/problem.h"

#include <cmath>
#include <set>

#include "trainer/random.h"

namespace ckptfs::trainer {
namespace {

constexpr int kWordsPerExample = 32;
constexpr double kHiddenDeviation = 4;

double sigmoid(double x) {
  return 1 / (1 + std::exp(-x));
}

// Ranks follow Zipf's law. A prime multiplier scatters them, as feature hashing would.
std::set<uint32_t> draw_words(Random& random, uint32_t features) {
  std::set<uint32_t> words;
  for (int i = 0; i < kWordsPerExample; ++i) {
    const auto rank = static_cast<uint64_t>(std::pow(features + 1.0, random.uniform()));
    words.insert(rank * 2654435761U % features);
  }
  return words;
}

}  // namespace

Problem::Problem(const Settings& settings)
    : examples_(settings.examples, settings.features), labels_(settings.examples) {
  examples_.reserve(labels_.size() * kWordsPerExample);
  for (Eigen::Index example = 0; example < labels_.size(); ++example) {
    Random random(settings.seed, Purpose::example, example);
    const std::set<uint32_t> words = draw_words(random, settings.features);
    const float value = 1 / std::sqrt(static_cast<float>(words.size()));
    double score = 0;
    examples_.startVec(example);
    for (const uint32_t word : words) {
      examples_.insertBack(example, word) = value;
      score +=
          value * kHiddenDeviation * Random(settings.seed, Purpose::hidden_weight, word).bell();
    }
    labels_[example] = random.uniform() < sigmoid(score) ? 1 : -1;
  }
  examples_.finalize();
}

double Problem::loss(const Vector& weights) const {
  const Eigen::ArrayXd margins = (examples_ * weights).cwiseProduct(labels_).cast<double>();
  // log(1 + exp(-margin)), in a form that cannot overflow.
  const double fit = ((-margins).max(0) + (-margins.abs()).exp().log1p()).mean();
  return fit + regularization() / 2 * weights.cast<double>().squaredNorm();
}

void Problem::add_gradient(Eigen::Index example, const Vector& weights, double scale,
                           Vector& sum) const {
  const double label = labels_[example];
  const double slope = -label * sigmoid(-label * examples_.row(example).dot(weights));
  sum += static_cast<float>(scale * slope) * examples_.row(example).transpose();
}

}  // namespace ckptfs::trainer
