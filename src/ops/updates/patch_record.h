#pragma once

// What a patch's metadata says of the tensors before and after, and the checks that it allows.

#include "formats/safetensors.h"
#include "ops/updates/edit.h"
#include "ops/updates/targets.h"
#include "ops/updates/update_files.h"

namespace ckptfs::ops {

// A tensor's digest is the sum of these over its chunks, so an edit changes only its own terms.
uint64_t chunk_digest(uint64_t first, ByteView values);

// A patch is `whole` if no filter left out a tensor.
formats::SafetensorsMetadata new_patch_record(bool whole);
void record_tensor(formats::SafetensorsMetadata& record, const std::string& key,
                   const formats::Tensor& tensor, uint64_t digest_before, uint64_t digest_after);

bool is_patch_record(const formats::SafetensorsMetadata& metadata);

// Reads all of the base, and throws EINVAL unless the patch was made from it. The edits throw a
// damage error unless they give what the patch was made to.
std::vector<Edit> patch_edits(const UpdateFile& file, const formats::SafetensorsMetadata& record,
                              const Targets& targets, const Progress& progress);

}  // namespace ckptfs::ops
