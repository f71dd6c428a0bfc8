#pragma once

#include "base/error.h"
#include "formats/saturating.h"

namespace ckptfs::formats {

// An opcode, a visit to a value or a few bytes of text each take a step. A tensor takes about 40.
inline constexpr uint64_t kMaxSteps = 32'000'000;

// Bounds the work that one file can cause, however its parts refer to each other. Not thread-safe.
class Budget {
 public:
  void spend(uint64_t steps) {
    spent_ = saturating_add(spent_, steps);
    if (spent_ > kMaxSteps) fail(EFBIG, "reading it takes over the limit of {} steps", kMaxSteps);
  }
  void spend_on_text(uint64_t bytes) { spend(1 + bytes / 16); }

 private:
  uint64_t spent_ = 0;
};

}  // namespace ckptfs::formats
