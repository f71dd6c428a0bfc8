#pragma once

// Which tensors of a tag lie on the same bytes: tied weights, and views of one storage.
// All of it is thread-safe and reads no tensor data.

#include "ops/vocabulary.h"

namespace ckptfs::ops {

// Whether they are the same elements of one file in the same order, as tied weights are.
bool is_same_view(const TagTensor& a, const TagTensor& b);

// For each tensor, the index of one that holds all of its elements and that no other holds in turn:
// a tied twin, a flat buffer that it is a view of, or else itself.
std::vector<size_t> storage_owners(std::span<const TagTensor> tensors);

// The sets of two or more tensors whose spans overlap, directly or through one another. Views that
// interleave without sharing an element are among them.
std::vector<std::vector<size_t>> overlapping_groups(std::span<const TagTensor> tensors);

}  // namespace ckptfs::ops
