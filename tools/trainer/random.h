#pragma once

#include <array>

#include "base/hash.h"

namespace ckptfs::trainer {

enum class Purpose : uint64_t { example, hidden_weight, first_weights, batch, coordinates };

// Random numbers that depend on the arguments alone, so a resumed run has no generator to restore.
class Random {
 public:
  Random(uint64_t seed, Purpose purpose, uint64_t index)
      : counter_{seed, static_cast<uint64_t>(purpose), index, 0} {}

  uint64_t below(uint64_t limit) { return next() % limit; }
  // From 0 up to 1.
  double uniform() { return static_cast<double>(next() >> 11) * 0x1p-53; }
  // Roughly normal, with mean 0 and deviation 1.
  double bell() { return 2 * (uniform() + uniform() + uniform()) - 3; }

 private:
  uint64_t next() {
    ++counter_.back();
    return hash64(ByteView(reinterpret_cast<const uint8_t*>(counter_.data()), sizeof(counter_)));
  }

  std::array<uint64_t, 4> counter_;
};

}  // namespace ckptfs::trainer
