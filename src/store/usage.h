#pragma once

#include "store/core.h"
#include "store/status.h"

namespace ckptfs {

// The counts, sizes and uncoded files of a status report. Thread-safe.
Status measure_usage(Core& core);

}  // namespace ckptfs
