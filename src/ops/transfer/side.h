#pragma once

#include <map>

#include "ops/tensors/tag_editor.h"
#include "vfs/joined/checkpoint.h"

namespace ckptfs::ops {

// The source or the target of a transfer, as whole tensors. Master weights are named "master.NAME"
// and the optimizer's tensors "optimizer.NAME". It must not outlive its tree.
struct Side {
  std::string layout;  // for people
  std::vector<joined::Tensor> tensors;
  std::map<std::string, size_t, std::less<>> index;

  // Null if there is none.
  const joined::Tensor* find(std::string_view name) const;
};

// Throws if any part of the checkpoint cannot be joined.
Side open_side(Tree& tree, const std::string& path);

// Makes a copy of a tag in which whole tensors are overwritten, piece by piece. It appears whole or
// not at all. Not thread-safe.
class SideWriter {
 public:
  // `side` was opened from `path`. Throws ENOTSUP for a layout that cannot be written.
  SideWriter(Tree& tree, const Side& side, const std::string& path, const std::string& new_path);

  // Row-major values of `tensor.dtype`, from element `first` on. Give each element at most once.
  void write(const joined::Tensor& tensor, uint64_t first, ByteView values);
  void publish(const Provenance& provenance, const Progress& progress);

 private:
  void write_piece(const joined::Tensor& tensor, const joined::Piece& piece, Range elements,
                   ByteView values);

  Tag tag_;
  TagEditor editor_;
  std::multimap<Ino, const TagFile*> files_;
};

// Like joined::read_elements(), but as `type`, to which floats are rounded once.
void read_as(DType type, const joined::Tensor& tensor, uint64_t first, MutableBytes out);

}  // namespace ckptfs::ops
