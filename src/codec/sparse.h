#pragma once

// Sparse deltas: which values or rows changed, and residuals for those alone.

#include <optional>

#include "codec/positions.h"

namespace ckptfs::codec {

Proposal propose_changed_values(const Change& change, Positions changed);
// Nothing unless some rows are untouched, and the `changed_share` of values fills the others well.
std::optional<Proposal> propose_changed_rows(const Change& change, const Rows& rows,
                                             double changed_share);
// In bytes, for either form.
double estimate_sparse(const Change& change, Positions changed);

// `values` holds the base on entry.
void apply_sparse(const Element& element, WireReader& in, MutableBytes values);

}  // namespace ckptfs::codec
