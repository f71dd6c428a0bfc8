#pragma once

// A checkpoint as whole tensors, however its ranks and files divide them. Plain data: threads may
// share it. It holds the files that it is made from, and must not outlive their tree.

#include "checkpoint/folder.h"
#include "checkpoint/roles.h"

namespace ckptfs::checkpoint {

// Elements [stored_first, stored_first + count) of a stored tensor, which are elements
// [first, first + count) of a box in the whole tensor. Both count in row-major order.
struct Piece {
  SharedFile file;
  const formats::Tensor* stored = nullptr;  // in file->layout; it may have any shape and strides
  uint64_t stored_first = 0;
  uint64_t count = 0;
  uint64_t first = 0;
  // The box. Both are empty when it is the whole tensor, which makes the piece a flat range.
  std::vector<uint64_t> offsets;
  std::vector<uint64_t> shape;
};

struct WholeTensor {
  std::string name;
  // Pieces of another float type are converted to this one. Any others must be as wide, and give
  // their bits, as Paddle's uint16 does for bf16.
  DType dtype = DType::bytes;
  std::string foreign_type;  // as in formats::Tensor
  std::vector<uint64_t> shape;
  std::vector<Piece> pieces;  // in any order; each element lies in exactly one
  // Copies that other ranks saved. They are never read, but whoever edits a tag must write them.
  std::vector<Piece> replicas;
  // For a shared parameter: the tensor of the same set whose pieces these are copies of.
  std::string alias_of;
  // The type that the model held it in, where `dtype` is that of its master weights instead.
  std::optional<DType> trained_as;

  uint64_t elements() const { return formats::elements_in(shape); }
  // Null unless one stored tensor is all of this one, in the same shape.
  const Piece* sole_piece() const;
};

Piece whole_piece(const SharedFile& file, const formats::Tensor& stored);
// All of a stored tensor, under its own name and type.
WholeTensor whole_tensor(const SharedFile& file, const formats::Tensor& stored);

// Master weights go by their parameter's name, and optimizer state by PARAMETER.STATE, such as
// "fc.weight.exp_avg".
struct TensorSet {
  std::vector<WholeTensor> tensors;  // in the model's order, where that is known; names are unique
  // Why this set cannot be made although the checkpoint should have it. It spoils no other set.
  std::string problem;
};

struct JoinedTag {
  std::string source;  // for people, such as "DeepSpeed ZeRO-3, 8 ranks"
  std::string folder;  // where the model was found, from the folder that was first opened
  TensorSet model;
  TensorSet master;
  TensorSet optimizer;
  std::vector<WholeTensor> bookkeeping;  // under their full names, and not checked

  // These take any of kJoinedRoles.
  TensorSet& set(Role role);
  const TensorSet& set(Role role) const;
  // Throws EINVAL with the set's problem, and ENOENT if it has no tensors.
  const std::vector<WholeTensor>& require(Role role) const;
};

}  // namespace ckptfs::checkpoint
