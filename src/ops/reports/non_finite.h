#pragma once

#include "base/thread_pool.h"
#include "ops/tensors/name_filter.h"
#include "ops/tensors/tag.h"

namespace ckptfs::ops {

struct NonFiniteTensor {
  std::string file;
  std::string name;
  uint64_t nan = 0;
  uint64_t inf = 0;
};

// The tensors that hold NaN or Inf, in the order in which they were saved. It reads every float,
// but for those in blocks shared with `clean`, a tag in which it found nothing; that may be null.
// Inf in bookkeeping is let pass, since a best score starts there.
std::vector<NonFiniteTensor> find_non_finite(const Tag& tag, const Tag* clean,
                                             const NameFilter& filter, ThreadPool& pool,
                                             const Progress& progress);

}  // namespace ckptfs::ops
