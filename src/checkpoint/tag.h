#pragma once

#include "checkpoint/folder.h"

namespace ckptfs::checkpoint {

// The files of a tag at one moment. Immutable, so threads may share it.
struct Tag {
  std::string path;            // from the tree's root
  Inode inode;                 // a folder, or the one loose file
  std::vector<TagFile> files;  // at any depth, in natural order, with or without tensors
};

// Reads no tensor data. Links to files inside the store count as those files, and tensors get their
// names from any metadata beside their file. Throws ENOENT if `path` is missing.
Tag open_tag(Tree& tree, const std::string& path);

// "[2, 3]"
std::string bracketed(std::span<const uint64_t> shape);

// A tensor in a file. It borrows from its tag.
struct TagTensor {
  const TagFile* file = nullptr;
  const formats::Tensor* tensor = nullptr;

  const std::string& name() const { return tensor->name; }
  // Row-major values in the stored type, from element number `first` on.
  void read(uint64_t first, MutableBytes out) const;
  void read(uint64_t first, std::span<double> out) const;
  // The same for kChunkElements of them, or as many as are left.
  Buffer read_chunk(uint64_t first) const;
};

std::vector<TagTensor> tensors_of(const Tag& tag);

// For each of `wanted`, its counterpart's index in `offered`. Tensors pair up by file and name, and
// failing that by a name that only one unpaired tensor on each side has, as after a file was
// renamed or resharded. Last comes that name without a key such as "state_dict" before it.
std::vector<std::optional<size_t>> pair_tensors(std::span<const TagTensor> wanted,
                                                std::span<const TagTensor> offered);

// A block's worth, so that chunks counted from a tensor's start decode each block once.
inline constexpr uint64_t kChunkElements = uint64_t{1} << 18;

// True only if the elements [first, first + count) of two tensors of one type are known to have the
// same bits because the store shares their blocks. It decodes nothing.
bool share_blocks(const TagTensor& a, const TagTensor& b, uint64_t first, uint64_t count);

}  // namespace ckptfs::checkpoint
