#pragma once

#include <cstddef>
#include <cstdint>

namespace ckptfs::codec {

// A sample is made of short runs, so that it touches few cache lines.
inline constexpr size_t kSampleRunLength = 16;
inline constexpr size_t kSampleRuns = 128;
inline constexpr size_t kSampleSize = kSampleRuns * kSampleRunLength;

// Visits the same rising indices below `count` every time; all of them if they are few.
template <typename Visit>
void for_each_sampled(size_t count, Visit visit) {
  if (count <= kSampleSize) {
    for (size_t index = 0; index < count; ++index) visit(index);
    return;
  }
  const size_t play = count / kSampleRuns - kSampleRunLength + 1;
  for (size_t run = 0; run < kSampleRuns; ++run) {
    // Even spacing would keep hitting the same columns of a matrix.
    const uint64_t jitter = static_cast<uint32_t>(run * 0x9e3779b9) * uint64_t{play} >> 32;
    const size_t first = run * count / kSampleRuns + jitter;
    for (size_t index = first; index < first + kSampleRunLength; ++index) visit(index);
  }
}

}  // namespace ckptfs::codec
