#pragma once

// Reads an update wherever it is: an absolute path is on the machine, any other in the tree.

#include "formats/elements.h"
#include "vfs/tree.h"

namespace ckptfs::ops {

// It must not outlive its tree. Thread-safe.
struct UpdateFile {
  std::string path;
  std::shared_ptr<const ByteSource> bytes;
};

// One array of an update, which keeps its file open.
struct UpdateTensor {
  std::shared_ptr<const ByteSource> file;
  formats::Tensor tensor;

  void read(uint64_t first, MutableBytes out) const {
    formats::read_elements(*file, tensor, first, out);
  }
  void read(uint64_t first, std::span<double> out) const {
    formats::read_doubles(*file, tensor, first, out);
  }
};

// The names in a folder, or nothing for a file. Throws ENOENT if `path` is missing.
std::optional<std::vector<std::string>> list_update_folder(Tree& tree, const std::string& path);
UpdateFile open_update_file(Tree& tree, const std::string& path);

// Throws unless all of them were found and are of types that ckptfs can compute with.
std::vector<UpdateTensor> tensors_in(const UpdateFile& file);

}  // namespace ckptfs::ops
