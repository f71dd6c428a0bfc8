#pragma once

#include "formats/element_type.h"
#include "formats/pickle/value.h"

namespace ckptfs::formats::pickle {

// A pickled NumPy array.
struct Array {
  ElementType type;
  std::vector<uint64_t> shape;
  std::vector<uint64_t> strides;   // empty when row-major
  std::optional<Payload> payload;  // none when the values are not raw bytes, as in protocol 2
};

// Gives nothing for any other value, an array of Python objects included.
std::optional<Array> array_of(const Value& value);

}  // namespace ckptfs::formats::pickle
