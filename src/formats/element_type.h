#pragma once

#include <optional>

#include "formats/findings.h"

namespace ckptfs::formats {

// A framework's element type in the terms of ckptfs.
struct ElementType {
  DType coded_as = DType::bytes;  // for a complex type, that of its parts
  uint64_t width = 1;
  std::string foreign;  // its name, unless it is `coded_as` itself
};

// By the name that torch, Paddle and NumPy share, such as "bfloat16".
std::optional<ElementType> element_type_named(std::string_view name);
// By the name of a torch storage class, such as "torch.FloatStorage".
std::optional<ElementType> element_type_of_storage(std::string_view name);
// By a NumPy type code without its byte order, such as "f4".
std::optional<ElementType> element_type_of_code(std::string_view code);
// The same type with its bytes reversed, which ckptfs can only treat as bytes.
ElementType big_endian(ElementType type);

// Sets the type of a tensor whose shape and strides count elements of `type`.
void set_element_type(Tensor& tensor, const ElementType& type);
// The region for `size` bytes at `offset` that `tensor`, with its type set, views.
Region region_viewed_by(const Tensor& tensor, const ElementType& type, uint64_t offset,
                        uint64_t size);

// The strides of a contiguous array whose first or last axis varies fastest.
std::vector<uint64_t> column_major_strides(std::span<const uint64_t> shape);
std::vector<uint64_t> row_major_strides(std::span<const uint64_t> shape);

}  // namespace ckptfs::formats
