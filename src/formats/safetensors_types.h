#pragma once

#include "formats/layout.h"

namespace ckptfs::formats {

// A tensor's type and shape in the words of a safetensors header.
struct SafetensorsType {
  std::string dtype;
  std::vector<uint64_t> shape;
};

// Sets the type and shape of a tensor whose values take `size` bytes.
void set_safetensors_type(Tensor& tensor, SafetensorsType type, uint64_t size);

// The reverse. A foreign type that cannot be restored is given as U8.
SafetensorsType safetensors_type_of(const Tensor& tensor);

}  // namespace ckptfs::formats
