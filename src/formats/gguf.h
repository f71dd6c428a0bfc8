#pragma once

#include "formats/findings.h"

namespace ckptfs::formats {

inline constexpr size_t kMaxGgufDepth = 8;               // of arrays in the metadata
inline constexpr uint64_t kMaxGgufEntries = 10'000'000;  // keys, strings, arrays and tensors

// GGUF versions 2 and 3, little-endian. Shapes come out row-major, the reverse of the file's order.
// A quantized tensor has a foreign type, such as Q4_K, and counts bytes in its last dimension.
bool is_gguf(ByteView head);
void read_gguf(const ByteSource& file, Findings& findings);

}  // namespace ckptfs::formats
