#pragma once

#include "ops/reports/lineage.h"

namespace ckptfs::cli {

struct GraphRow {
  size_t tag;
  std::string drawing;
};

// One row for each tag, parents above their children. A run keeps to its column.
std::vector<GraphRow> draw_lineage(const std::vector<ops::Descent>& tags);

}  // namespace ckptfs::cli
