#include <gtest/gtest.h>

#include <filesystem>

#include "support/files.h"
#include "trainer/checkpoint.h"

namespace ckptfs::trainer {
namespace {

Settings small_run(Method method, uint32_t seed = 1) {
  return {.features = 100, .examples = 1000, .batch = 1, .method = method, .k = 2, .seed = seed};
}

State state_after(const SparsifiedSgd& sgd, State state, int64_t last_step) {
  while (state.step < last_step) sgd.advance(state);
  return state;
}

double loss_after(const Settings& settings, int64_t steps) {
  const SparsifiedSgd sgd(settings);
  return sgd.loss(state_after(sgd, sgd.first_state(), steps));
}

// How far a run ends above dense SGD, as a share of all that dense SGD gains.
double shortfall(const Settings& settings) {
  constexpr int64_t kSteps = 20'000;
  const Settings dense = small_run(Method::dense, settings.seed);
  const double start = loss_after(dense, 0);
  const double best = loss_after(dense, kSteps);
  EXPECT_LT(best, 0.9 * start);
  return (loss_after(settings, kSteps) - best) / (start - best);
}

TEST(Trainer, TopKReachesTheDenseLossWithMemoryButNotWithout) {
  for (const uint32_t seed : {1, 2, 3}) {
    Settings settings = small_run(Method::top_k, seed);
    EXPECT_LT(shortfall(settings), 0.01);
    settings.memory = false;
    EXPECT_GT(shortfall(settings), 0.1);
  }
}

TEST(Trainer, RandomChoicesComeCloseWithMemory) {
  EXPECT_LT(shortfall(small_run(Method::random_k)), 0.05);
  EXPECT_LT(shortfall(small_run(Method::random_block)), 0.05);
}

TEST(Trainer, AStepMovesKWeightsAndRemembersTheRest) {
  for (const Method method : {Method::top_k, Method::random_k, Method::random_block}) {
    const Settings settings = small_run(method);
    const SparsifiedSgd sgd(settings);
    const State first = sgd.first_state();
    const State next = state_after(sgd, first, 1);
    const auto moved = next.weights.array() != first.weights.array();
    EXPECT_EQ(moved.count(), settings.k);
    EXPECT_TRUE((moved == (next.memory.array() == 0)).all());
  }
}

TEST(Trainer, TheAverageWeighsStepsByTheirShiftedSquare) {
  const Settings settings = small_run(Method::top_k);
  const double shift = 10.0 * settings.features / settings.k;
  const SparsifiedSgd sgd(settings);
  State state = sgd.first_state();
  Eigen::VectorXd sum = Eigen::VectorXd::Zero(settings.features);
  double total = 0;
  for (int step = 0; step <= 500; ++step) {
    state = state_after(sgd, state, step);
    sum += std::pow(step + shift, 2) * state.weights.cast<double>();
    total += std::pow(step + shift, 2);
  }
  EXPECT_TRUE(state.average.cast<double>().isApprox(sum / total, 1e-5));
}

class TrainerCheckpoint : public testing::Test {
 protected:
  void SetUp() override {
    const State state = state_after(sgd_, sgd_.first_state(), 50);
    save_model(folder_.path(), state);
    save_optimizer(folder_.path(), settings_, state);
  }

  int load_error(const Settings& settings) const {
    return test::errno_of([&] { load_checkpoint(folder_.path(), settings); });
  }

  const test::TempDir folder_;
  const Settings settings_ = small_run(Method::random_k);
  const SparsifiedSgd sgd_{settings_};
};

TEST_F(TrainerCheckpoint, AResumedRunEqualsAnUnbrokenOne) {
  const State loaded = load_checkpoint(folder_.path(), settings_);
  EXPECT_EQ(loaded.step, 50);
  const State resumed = state_after(sgd_, loaded, 100);
  const State unbroken = state_after(sgd_, sgd_.first_state(), 100);
  EXPECT_TRUE(resumed.weights == unbroken.weights);
  EXPECT_TRUE(resumed.memory == unbroken.memory);
  EXPECT_TRUE(resumed.average == unbroken.average);
}

TEST_F(TrainerCheckpoint, OtherSettingsAndBrokenFilesAreRefused) {
  EXPECT_EQ(load_error(small_run(Method::top_k)), EINVAL);
  std::filesystem::resize_file(folder_ / "model.safetensors", 200);
  EXPECT_EQ(load_error(settings_), EINVAL);
  std::filesystem::remove(folder_ / "model.safetensors");
  EXPECT_EQ(load_error(settings_), ENOENT);
}

TEST(Trainer, SenselessSettingsAreRefused) {
  for (const Settings& settings : {Settings{.features = 0}, Settings{.examples = 0},
                                   Settings{.batch = 0}, Settings{.features = 4, .k = 5}}) {
    EXPECT_EQ(test::errno_of([&] { SparsifiedSgd{settings}; }), EINVAL);
  }
}

}  // namespace
}  // namespace ckptfs::trainer
