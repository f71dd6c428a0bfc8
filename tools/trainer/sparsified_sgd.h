#pragma once

#include <vector>

#include "trainer/problem.h"

namespace ckptfs::trainer {

struct State {
  int64_t step = 0;  // how many are done
  Vector weights;
  Vector memory;   // the updates that are not applied yet
  Vector average;  // of all weights so far, later ones counting more: the estimate to report
};

// Sparsified SGD with memory (Stich, Cordonnier and Jaggi, 2018): each step adds its update to a
// memory, and moves only k coordinates from there into the weights. Immutable.
class SparsifiedSgd {
 public:
  // Throws EINVAL for settings that make no sense.
  explicit SparsifiedSgd(const Settings& settings);

  State first_state() const;
  void advance(State& state) const;
  double loss(const State& state) const { return problem_.loss(state.average); }

 private:
  void add_update_to_memory(State& state) const;
  void apply_from_memory(State& state) const;
  void update_average(State& state) const;
  std::vector<uint32_t> choose_coordinates(const State& state) const;

  Settings settings_;
  Problem problem_;
  double shift_;  // the schedules start this many steps in
};

}  // namespace ckptfs::trainer
