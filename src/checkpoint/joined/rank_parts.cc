#include "checkpoint/joined/rank_parts.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "formats/elements.h"
#include "formats/findings.h"

namespace ckptfs::checkpoint {
namespace {

// Ranks may differ in buffers and random states, but not in how many steps they have taken.
void require_same_step(const WholeTensor& tensor, const Piece& piece, const Piece& replica) {
  const std::string& name = tensor.name;
  const bool counts_steps = name.ends_with("step") || name.ends_with("_pow_acc_0");
  if (!counts_steps || tensor.elements() != 1) return;
  const auto value_of = [](const Piece& from) {
    Bytes value(size_of(from.stored->dtype));
    formats::read_elements(*from.file->view, *from.stored, 0, value);
    return value;
  };
  if (value_of(piece) != value_of(replica)) {
    fail(EINVAL, "{} and {} are from different steps: they disagree on {}", piece.file->path,
         replica.file->path, formats::quoted_name(name));
  }
}

}  // namespace

void RankParts::add(SavedTensor saved, std::string_view file) {
  std::vector<Piece> pieces = std::exchange(saved.tensor.pieces, {});
  const auto [entry, is_new] = index_by_name_.emplace(saved.tensor.name, tensors_.size());
  if (is_new) tensors_.push_back(saved);
  WholeTensor& tensor = tensors_[entry->second].tensor;
  if (tensor.shape != saved.tensor.shape || tensor.dtype != saved.tensor.dtype) {
    fail(EINVAL, "{} disagrees with another rank on the shape or type of {}", file,
         formats::quoted_name(tensor.name));
  }
  const auto place_of = [](const Piece& piece) {
    return std::tie(piece.offsets, piece.shape, piece.first, piece.count);
  };
  for (Piece& piece : pieces) {
    const auto at = std::ranges::lower_bound(tensor.pieces, place_of(piece), {}, place_of);
    if (at == tensor.pieces.end() || place_of(*at) != place_of(piece)) {
      tensor.pieces.insert(at, std::move(piece));
    } else {
      require_same_step(tensor, *at, piece);
      tensor.replicas.push_back(std::move(piece));
    }
  }
}

Piece box_piece(const SharedFile& file, const formats::Tensor& stored,
                std::vector<uint64_t> offsets) {
  if (!stored.foreign_type.empty() || offsets.size() != stored.shape.size()) {
    fail(ENOTSUP, "the shard of {} in {} is of a type or shape that cannot be joined",
         formats::quoted_name(stored.name), file->path);
  }
  Piece piece = whole_piece(file, stored);
  piece.offsets = std::move(offsets);
  piece.shape = stored.shape;
  return piece;
}

}  // namespace ckptfs::checkpoint
