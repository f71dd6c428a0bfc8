#pragma once

#include "base/bytes.h"
#include "base/dtype.h"
#include "formats/budget.h"
#include "formats/element_type.h"
#include "formats/findings.h"

namespace ckptfs::formats {

inline constexpr uint64_t kMaxNpyHeader = 64 * kKiB;

// The type and shape in the text of a header. Throws a damage error for records and objects.
struct NpyArray {
  ElementType type;
  std::vector<uint64_t> shape;
};
NpyArray parse_npy_header(std::string_view header);

bool is_npy(ByteView head);
void read_npy(const ByteSource& file, Findings& findings);
// Adds the array that lies between `begin` and `end`, as a member of a .npz file does.
void read_npy_part(const ByteSource& file, uint64_t begin, uint64_t end, const std::string& name,
                   Budget& budget, Findings& findings);

// `type` itself, or f32 for the narrow floats that NumPy lacks.
DType npy_type_for(DType type);

// All of a .npy file but its row-major values, which start at a multiple of 64 bytes. Throws EINVAL
// for a type that NumPy lacks.
Bytes npy_header(DType type, std::span<const uint64_t> shape);

}  // namespace ckptfs::formats
