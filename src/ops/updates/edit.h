#pragma once

#include "ops/vocabulary.h"

namespace ckptfs::ops {

// Where the new values of one tensor go. Either function may throw to end the work.
struct EditSink {
  // Row-major values in the stored type. Each element comes at most once.
  std::function<void(uint64_t first, ByteView values)> write;
  // Called often during work that writes nothing, so that the user can give up.
  std::function<void()> keep_alive;
};

// A change to one tensor, whose names and shapes have been checked. It borrows from the base tag.
struct Edit {
  TagTensor target;
  std::function<void(const EditSink&)> run;
};

// What a sparse update does with its values.
enum class SparseMode : uint8_t { set, add };

}  // namespace ckptfs::ops
