#include "vfs/joined/checkpoint.h"

#include "base/error.h"
#include "formats/saturating.h"

namespace ckptfs::joined {

uint64_t Tensor::elements() const {
  uint64_t product = 1;
  for (const uint64_t extent : shape) product = formats::saturating_multiply(product, extent);
  return product;
}

const Piece* Tensor::sole_piece() const {
  return pieces.size() == 1 && pieces[0].stored->shape == shape ? pieces.data() : nullptr;
}

Piece whole_piece(const SharedFile& file, const formats::Tensor& stored) {
  return {.file = file, .stored = &stored, .count = stored.elements()};
}

Tensor whole_tensor(const SharedFile& file, const formats::Tensor& stored) {
  return {.name = stored.name,
          .dtype = stored.dtype,
          .foreign_type = stored.foreign_type,
          .shape = stored.shape,
          .pieces = {whole_piece(file, stored)}};
}

std::string_view name_of(Part part) {
  constexpr std::array<std::string_view, kParts.size()> kNames{"model", "master", "optimizer"};
  return kNames.at(static_cast<size_t>(part));
}

TensorSet& Checkpoint::set(Part part) {
  return *std::array{&model, &master, &optimizer}.at(static_cast<size_t>(part));
}

const TensorSet& Checkpoint::set(Part part) const {
  return *std::array{&model, &master, &optimizer}.at(static_cast<size_t>(part));
}

const std::vector<Tensor>& Checkpoint::require(Part part) const {
  constexpr std::array<std::string_view, kParts.size()> kContents{"model weights", "master weights",
                                                                  "optimizer state"};
  const TensorSet& wanted = set(part);
  if (!wanted.problem.empty()) throw Error(EINVAL, wanted.problem);
  if (wanted.tensors.empty()) {
    fail(ENOENT, "it holds no {} (it was read as: {})", kContents.at(static_cast<size_t>(part)),
         source);
  }
  return wanted.tensors;
}

}  // namespace ckptfs::joined
