#pragma once

#include "store/core/core.h"

namespace ckptfs {

// The counts, sizes and uncoded files of a status report. Thread-safe.
Status measure_usage(Core& core);
// See Store.
uint64_t bytes_needed_only_by(Core& core, const std::vector<ContentId>& contents);

}  // namespace ckptfs
