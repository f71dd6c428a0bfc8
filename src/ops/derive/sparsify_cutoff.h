#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace ckptfs::ops {

// The largest keys are all that exceed `key`, and `ties` of those that equal it.
struct KeyCutoff {
  uint64_t key = 0;
  uint64_t ties = 0;
};

// Hands over the same keys, each below 2^63, every time it is called. It may call `take` from
// several threads at once.
using KeyPass = std::function<void(const std::function<void(std::span<const uint64_t>)>& take)>;

// Finds the `count` largest keys that are not 0, or all of them if there are fewer. It is exact,
// and takes 16 MiB and at most three passes, each of which settles 21 bits of the cutoff.
KeyCutoff find_key_cutoff(uint64_t count, const KeyPass& pass);

}  // namespace ckptfs::ops
