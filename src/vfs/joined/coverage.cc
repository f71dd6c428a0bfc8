#include "vfs/joined/coverage.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "formats/findings.h"
#include "formats/saturating.h"
#include "vfs/joined/elements.h"

namespace ckptfs::joined {
namespace {

using formats::quoted_name;
using formats::saturating_add;
using PieceList = std::vector<const Piece*>;

uint64_t elements_in_box(const Tensor& tensor, const Piece& piece) {
  return piece.shape.empty() ? tensor.elements() : Tensor{.shape = piece.shape}.elements();
}

void check_piece_bounds(const Tensor& tensor, const Piece& piece) {
  bool fits = piece.offsets.size() == piece.shape.size() &&
              (piece.shape.empty() || piece.shape.size() == tensor.shape.size()) &&
              saturating_add(piece.first, piece.count) <= elements_in_box(tensor, piece);
  for (size_t axis = 0; fits && axis < piece.shape.size(); ++axis) {
    fits = saturating_add(piece.offsets[axis], piece.shape[axis]) <= tensor.shape[axis];
  }
  const auto refuse = [&](std::string_view what) {
    fail(EINVAL, "the shard of {} in {} {}", quoted_name(tensor.name), piece.file->path, what);
  };
  if (!fits) refuse("reaches outside the tensor");
  if (saturating_add(piece.stored_first, piece.count) > piece.stored->elements()) {
    refuse("is too short");
  }
  const DType stored = value_type_of(piece, tensor.dtype);
  if (size_of(stored) != size_of(tensor.dtype) && !(is_float(stored) && is_float(tensor.dtype))) {
    refuse(fmt::format("is {}, not {}", name_of(stored), name_of(tensor.dtype)));
  }
}

[[noreturn]] void fail_overlap(const Tensor& tensor, const Piece& a, const Piece& b) {
  fail(EINVAL, "the shards of {} in {} and {} overlap", quoted_name(tensor.name), a.file->path,
       b.file->path);
}

// One piece for each box, once the flat ranges in each are known not to overlap.
PieceList distinct_boxes(const Tensor& tensor) {
  PieceList pieces;
  for (const Piece& piece : tensor.pieces) pieces.push_back(&piece);
  std::ranges::stable_sort(pieces, {}, [](const Piece* piece) {
    return std::tie(piece->offsets, piece->shape, piece->first);
  });
  PieceList boxes;
  const Piece* last = nullptr;
  for (const Piece* piece : pieces) {
    if (last == nullptr || last->offsets != piece->offsets || last->shape != piece->shape) {
      boxes.push_back(piece);
    } else if (last->first + last->count > piece->first) {
      fail_overlap(tensor, *last, *piece);
    }
    last = piece;
  }
  return boxes;
}

size_t most_divided_axis(const PieceList& boxes) {
  std::vector<size_t> cuts;
  for (size_t axis = 0; axis < boxes[0]->shape.size(); ++axis) {
    std::set<uint64_t> offsets;
    for (const Piece* box : boxes) offsets.insert(box->offsets[axis]);
    cuts.push_back(offsets.size());
  }
  return std::ranges::max_element(cuts) - cuts.begin();
}

bool boxes_meet_along(const Piece& a, const Piece& b, size_t axis) {
  return a.offsets[axis] < b.offsets[axis] + b.shape[axis] &&
         b.offsets[axis] < a.offsets[axis] + a.shape[axis];
}

// A sweep along one axis, so that a thousand ranks do not cost a million comparisons a tensor.
void check_boxes_apart(const Tensor& tensor, PieceList boxes) {
  if (boxes.size() < 2) return;
  if (boxes[0]->shape.empty()) fail_overlap(tensor, *boxes[0], *boxes[1]);
  const size_t sweep = most_divided_axis(boxes);
  std::ranges::stable_sort(boxes, {}, [&](const Piece* box) { return box->offsets[sweep]; });
  for (auto a = boxes.begin(); a != boxes.end(); ++a) {
    for (auto b = a + 1; b != boxes.end() && boxes_meet_along(**a, **b, sweep); ++b) {
      size_t axis = 0;
      while (axis < tensor.shape.size() && boxes_meet_along(**a, **b, axis)) ++axis;
      if (axis == tensor.shape.size()) fail_overlap(tensor, **a, **b);
    }
  }
}

}  // namespace

void check_coverage(Tensor& tensor) {
  uint64_t covered = 0;
  for (std::vector<Piece>* pieces : {&tensor.pieces, &tensor.replicas}) {
    std::erase_if(*pieces, [](const Piece& piece) { return piece.count == 0; });
    for (const Piece& piece : *pieces) check_piece_bounds(tensor, piece);
  }
  for (const Piece& piece : tensor.pieces) covered = saturating_add(covered, piece.count);
  check_boxes_apart(tensor, distinct_boxes(tensor));
  if (covered != tensor.elements() || covered == UINT64_MAX) {
    fail(EINVAL, "a shard of {} is missing: {} of its {} elements were found",
         quoted_name(tensor.name), covered, tensor.elements());
  }
}

}  // namespace ckptfs::joined
