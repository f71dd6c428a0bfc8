#pragma once

// The difference between each of some values and its base. A dense delta is just this; a sparse
// delta applies it to the values that it picks out.

#include "codec/proposal.h"
#include "codec/residual_plan.h"

namespace ckptfs::codec {

void write_residuals(const Change& change, const ResidualPlan& plan, Proposal& proposal);
// `values` holds the bases on entry.
void apply_residuals(const Element& element, WireReader& in, MutableBytes values);

void write_rows(const Rows& rows, WireWriter& out);
Rows read_rows(WireReader& in);

}  // namespace ckptfs::codec
