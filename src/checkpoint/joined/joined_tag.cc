#include "checkpoint/joined/joined_tag.h"

#include "base/error.h"

namespace ckptfs::checkpoint {

const Piece* WholeTensor::sole_piece() const {
  return pieces.size() == 1 && pieces[0].stored->shape == shape ? pieces.data() : nullptr;
}

Piece whole_piece(const SharedFile& file, const formats::Tensor& stored) {
  return {.file = file, .stored = &stored, .count = stored.elements()};
}

WholeTensor whole_tensor(const SharedFile& file, const formats::Tensor& stored) {
  return {.name = stored.name,
          .dtype = stored.dtype,
          .foreign_type = stored.foreign_type,
          .shape = stored.shape,
          .pieces = {whole_piece(file, stored)}};
}

TensorSet& JoinedTag::set(Role role) {
  return *std::array{&model, &master, &optimizer}.at(static_cast<size_t>(role));
}

const TensorSet& JoinedTag::set(Role role) const {
  return *std::array{&model, &master, &optimizer}.at(static_cast<size_t>(role));
}

const std::vector<WholeTensor>& JoinedTag::require(Role role) const {
  constexpr std::array<std::string_view, kJoinedRoles.size()> kContents{
      "model weights", "master weights", "optimizer state"};
  const TensorSet& wanted = set(role);
  if (!wanted.problem.empty()) throw Error(EINVAL, wanted.problem);
  if (wanted.tensors.empty()) {
    fail(ENOENT, "it holds no {} (it was read as: {})", kContents.at(static_cast<size_t>(role)),
         source);
  }
  return wanted.tensors;
}

}  // namespace ckptfs::checkpoint
