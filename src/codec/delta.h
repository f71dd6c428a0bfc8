#pragma once

// Chooses among the deltas for values of a known type.

#include "codec/codec.h"
#include "codec/element.h"
#include "codec/proposal.h"

namespace ckptfs::codec {

struct Candidate {
  Coding coding;
  Proposal proposal;
};

// Replaces `best` if there is none yet or `other` is better.
void keep_better(std::optional<Candidate>& best, Candidate other);

// Nothing if a sample shows that it would not come in under `size_limit` bytes.
std::optional<Candidate> propose_delta(const Change& change, const Rows& rows, double size_limit);
double estimate_delta_bytes(const Change& change, const Rows& rows);

// Throws a damage error unless a block may have this size.
void check_decoded_size(DType dtype, size_t bytes);

// For a sparse or a dense delta. `values` holds the base on entry.
void apply_delta(Coding coding, const Element& element, WireReader& in, MutableBytes values);

}  // namespace ckptfs::codec
