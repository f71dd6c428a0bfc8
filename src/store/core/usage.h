#pragma once

#include "store/core/core.h"

namespace ckptfs {

// The counts, sizes and uncoded files of a status report. Thread-safe.
Status measure_usage(Core& core);

}  // namespace ckptfs
