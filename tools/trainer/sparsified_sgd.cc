#include "trainer/sparsified_sgd.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "trainer/random.h"

namespace ckptfs::trainer {
namespace {

const Settings& checked(const Settings& settings) {
  constexpr uint32_t kMaxFeatures = 1 << 28;
  constexpr uint32_t kMaxExamples = 1 << 24;
  if (settings.features == 0 || settings.features > kMaxFeatures)
    fail(EINVAL, "features must be from 1 to {}", kMaxFeatures);
  if (settings.examples == 0 || settings.examples > kMaxExamples)
    fail(EINVAL, "examples must be from 1 to {}", kMaxExamples);
  if (settings.k == 0 || settings.k > settings.features)
    fail(EINVAL, "k must be from 1 to the number of features, {}", settings.features);
  if (settings.batch == 0) fail(EINVAL, "a batch needs at least one example");
  return settings;
}

// A coordinate waits about features / k steps for its turn, and the first steps must be small
// enough for that delay. They must also stay below the rate at which plain SGD overshoots.
double shift_for(const Settings& settings) {
  constexpr double kLargestRate = 16;
  const double delay =
      settings.method == Method::dense ? 1 : static_cast<double>(settings.features) / settings.k;
  return std::max(10 * delay, 2.0 * settings.examples / kLargestRate);
}

}  // namespace

SparsifiedSgd::SparsifiedSgd(const Settings& settings)
    : settings_(checked(settings)), problem_(settings), shift_(shift_for(settings)) {}

State SparsifiedSgd::first_state() const {
  // Zeros would train as well, but would flatter any store: real weights do not compress away.
  constexpr double kFirstDeviation = 0.02;
  Random random(settings_.seed, Purpose::first_weights, 0);
  Vector weights(settings_.features);
  for (float& weight : weights) weight = static_cast<float>(kFirstDeviation * random.bell());
  return {.weights = weights, .memory = Vector::Zero(weights.size()), .average = weights};
}

void SparsifiedSgd::advance(State& state) const {
  add_update_to_memory(state);
  apply_from_memory(state);
  ++state.step;
  update_average(state);
}

void SparsifiedSgd::add_update_to_memory(State& state) const {
  const double rate = 2 / (problem_.regularization() * (static_cast<double>(state.step) + shift_));
  state.memory += static_cast<float>(rate * problem_.regularization()) * state.weights;
  Random random(settings_.seed, Purpose::batch, state.step);
  for (uint32_t i = 0; i < settings_.batch; ++i) {
    const auto example = static_cast<Eigen::Index>(random.below(settings_.examples));
    problem_.add_gradient(example, state.weights, rate / settings_.batch, state.memory);
  }
}

void SparsifiedSgd::apply_from_memory(State& state) const {
  for (const uint32_t coordinate : choose_coordinates(state)) {
    state.weights[coordinate] -= std::exchange(state.memory[coordinate], 0.0F);
  }
  if (!settings_.memory) state.memory.setZero();
}

// Step t counts (t + shift)² in the average. Its share is that over the sum of all such squares.
void SparsifiedSgd::update_average(State& state) const {
  const auto t = static_cast<double>(state.step);
  const double sum = (t + 1) * (shift_ * shift_ + shift_ * t + t * (2 * t + 1) / 6);
  const auto share = static_cast<float>((t + shift_) * (t + shift_) / sum);
  state.average += share * (state.weights - state.average);
}

std::vector<uint32_t> SparsifiedSgd::choose_coordinates(const State& state) const {
  const uint32_t features = settings_.features;
  const uint32_t k = settings_.k;
  std::vector<uint32_t> order(features);
  std::iota(order.begin(), order.end(), 0);
  Random random(settings_.seed, Purpose::coordinates, state.step);
  switch (settings_.method) {
    case Method::dense:
      return order;
    case Method::top_k:
      std::partial_sort(order.begin(), order.begin() + k, order.end(), [&](uint32_t a, uint32_t b) {
        return std::abs(state.memory[a]) > std::abs(state.memory[b]);
      });
      break;
    case Method::random_k:
      for (uint32_t i = 0; i < k; ++i) std::swap(order[i], order[i + random.below(features - i)]);
      break;
    case Method::random_block:
      // The block wraps around, so that every coordinate is as likely as any other.
      std::rotate(order.begin(), order.begin() + static_cast<ptrdiff_t>(random.below(features)),
                  order.end());
      break;
  }
  order.resize(k);
  return order;
}

}  // namespace ckptfs::trainer
