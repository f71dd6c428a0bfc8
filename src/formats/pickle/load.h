#pragma once

#include "formats/budget.h"
#include "formats/pickle/value.h"

namespace ckptfs::formats::pickle {

inline constexpr uint64_t kMaxMemory = 256 * kMiB;  // for values, the stack and the memo together
inline constexpr uint64_t kMaxMemo = 8'000'000;
inline constexpr uint64_t kMaxText = 16 * kKiB;  // longer text is skipped
inline constexpr size_t kMaxOpenMarks = 10'000;

// Whether a file starts like a pickle of protocol 2 to 5. Older ones have no signature.
bool has_signature(ByteView head);

// Reads the pickle (protocols 0 to 5) that starts at `begin` and stops by `end`. It imports and
// calls nothing, does not recurse, and skips over bytes objects. Throws ENODATA when the file ends
// first, EFBIG past a limit, ENOTSUP for a later protocol and damage for nonsense. Thread-safe.
Document load(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget);
Document load(const ByteSource& file);

}  // namespace ckptfs::formats::pickle
