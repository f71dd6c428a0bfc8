#pragma once

#include "ops/transfer/comparison.h"

namespace ckptfs::ops {

// Decides what a transfer must do with one of the target's tables, of which the filter admits at
// least one tensor. Thread-safe.
TableMatch judge_table(const IndexedTag& source, const IndexedTag& target, const ZchTable& table,
                       const ComparisonOptions& options);

// Where the source's rows go, for a table that must be re-bucketed. It is the same each time.
RowPlacement place_table(const IndexedTag& source, const TableMatch& match,
                         const StageProgress& progress);

}  // namespace ckptfs::ops
