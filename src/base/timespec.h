#pragma once

#include <algorithm>
#include <ctime>

#include "base/os.h"

namespace ckptfs {

inline timespec timespec_of(Time time) {
  const Time rest = time % kSecond;
  if (rest < 0) return {.tv_sec = time / kSecond - 1, .tv_nsec = rest + kSecond};
  return {.tv_sec = time / kSecond, .tv_nsec = rest};
}

// Times that do not fit, before 1678 or after 2261, become the nearest that does.
inline Time time_of(const timespec& time) {
  constexpr Time kLimit = INT64_MAX / kSecond - 1;
  return std::clamp<Time>(time.tv_sec, -kLimit, kLimit) * kSecond + time.tv_nsec;
}

}  // namespace ckptfs
