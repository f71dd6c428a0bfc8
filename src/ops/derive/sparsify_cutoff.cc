#include "ops/derive/sparsify_cutoff.h"

#include <mutex>
#include <vector>

namespace ckptfs::ops {

KeyCutoff find_key_cutoff(uint64_t count, const KeyPass& pass) {
  constexpr int kDigitBits = 21;
  constexpr uint64_t kDigitValues = uint64_t{1} << kDigitBits;
  if (count == 0) return {.key = UINT64_MAX};
  uint64_t prefix = 0;
  std::vector<uint64_t> histogram;
  for (int shift = 2 * kDigitBits;; shift -= kDigitBits) {
    histogram.assign(kDigitValues, 0);
    uint64_t bits_in_use = 0;
    std::mutex mutex;
    pass([&](std::span<const uint64_t> keys) {
      const std::lock_guard lock(mutex);
      uint64_t bits = 0;
      for (const uint64_t key : keys) {
        if (key == 0 || key >> shift >> kDigitBits != prefix) continue;
        ++histogram[(key >> shift) % kDigitValues];
        bits |= key;
      }
      bits_in_use |= bits;
    });
    uint64_t digit = kDigitValues - 1;
    for (; digit > 0 && histogram[digit] < count; --digit) count -= histogram[digit];
    if (histogram[digit] < count) return {};
    prefix = prefix << kDigitBits | digit;
    // Differences of narrow floats leave the low bits empty, which saves a pass or two.
    const bool is_settled = bits_in_use % (uint64_t{1} << shift) == 0;
    if (is_settled) return {.key = prefix << shift, .ties = count};
  }
}

}  // namespace ckptfs::ops
