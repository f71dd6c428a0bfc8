#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/dtype.h"

namespace ckptfs::formats {

// The product of the extents, or UINT64_MAX if that is less.
uint64_t elements_in(std::span<const uint64_t> shape);

// One step down a nested state dict.
struct Key {
  enum class Kind : uint8_t { text = 0, integer = 1, position = 2 };  // position: in a list
  Kind kind = Kind::text;
  std::string text;  // numbers are in decimal

  bool operator==(const Key&) const = default;
};

// A tensor as its framework presents it. Several may share bytes.
struct Tensor {
  std::string name;       // the keys joined with '.'; two tensors of a file may share a name
  std::vector<Key> path;  // empty when the name is the only key
  DType dtype = DType::bytes;
  // For a type that ckptfs does not know: the format's name for it. `dtype` is then bytes and
  // `shape` counts bytes in its last dimension, or is flat.
  std::string foreign_type;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;  // in elements; empty when row-major and contiguous
  uint64_t offset = 0;            // of the first element, in the file

  // Both give UINT64_MAX on overflow, which no tensor from inspect() does.
  uint64_t elements() const { return elements_in(shape); }
  // Of its values laid end to end.
  uint64_t value_bytes() const { return elements() * size_of(dtype); }
  uint64_t span() const;  // the bytes from its first element to the end of its last

  bool operator==(const Tensor&) const = default;
};

// Adjacent values of one type: a tensor's bytes, or a storage that several tensors view.
struct Region {
  std::string name;  // unique in its file, and the same from one save to the next
  DType dtype = DType::bytes;
  uint64_t offset = 0;
  uint64_t size = 0;          // in bytes, a whole number of elements
  uint64_t row_elements = 0;  // the product of all dimensions but the first; 0 below two of them

  bool operator==(const Region&) const = default;
};

struct Layout {
  std::string format;           // such as "safetensors"; empty when none is recognized
  std::vector<Tensor> tensors;  // each lies inside the file
  std::vector<Region> regions;  // in file order, disjoint, not empty and inside the file
  std::string problem;          // why some or all tensors were not found, if so
  bool truncated = false;       // the format shows that the file was not written to its end

  bool operator==(const Layout&) const = default;
};

// Finds the tensors of a file by its content, in bounded memory. Nothing in the file makes it
// throw; an error from `file` itself passes through. Thread-safe.
Layout inspect(const ByteSource& file);

}  // namespace ckptfs::formats
