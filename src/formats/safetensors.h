#pragma once

#include <map>

#include "formats/findings.h"

namespace ckptfs::formats {

inline constexpr uint64_t kMaxSafetensorsHeader = 100'000'000;  // the format's own limit
// The header is parsed as a stream, so its longest string sets the memory needed.
inline constexpr uint64_t kMaxSafetensorsString = 16 * kMiB;
inline constexpr size_t kMaxSafetensorsDepth = 64;

bool is_safetensors(ByteView head);
void read_safetensors(const ByteSource& file, Findings& findings);

using SafetensorsMetadata = std::map<std::string, std::string>;
// For a file that inspect() found to be safetensors.
SafetensorsMetadata safetensors_metadata(const ByteSource& file);

// All of a safetensors file but the values, which must follow row-major, in the order given and
// with no gaps. Offsets and strides are ignored. Bytes of a name that are not UTF-8 become U+FFFD.
// Throws EINVAL when two tensors share a name, or one is named __metadata__.
Bytes safetensors_header(std::span<const Tensor> tensors,
                         const std::map<std::string, std::string>& metadata = {});

inline constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

}  // namespace ckptfs::formats
