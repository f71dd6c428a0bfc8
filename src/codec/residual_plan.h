#pragma once

// Chooses a residual rule by trying some on a sample.

#include "codec/residual_rule.h"

namespace ckptfs::codec {

struct ResidualPlan {
  ResidualRule rule;
  Rows rows;         // set only if each row has its own scale
  Bytes row_scales;  // added to the rule's
  double bytes = 0;  // estimated
};

ResidualPlan plan_residuals(const Change& change, const Rows& rows);

}  // namespace ckptfs::codec
