#pragma once

#include "checkpoint/joined/joined_tag.h"
#include "formats/safetensors.h"

namespace ckptfs::checkpoint {

// Whole tensors as the bytes of a safetensors file, which are put together as they are read. Wider
// types come first, so that every tensor is aligned; the order is otherwise kept. The tensors must
// have passed check_coverage(). Reads throw as read_elements() does.
std::shared_ptr<const FileView> open_safetensors_view(Tree& tree, std::vector<WholeTensor> tensors,
                                                      formats::SafetensorsMetadata metadata = {});

// "model.safetensors"
std::string view_name_of(Role role);

}  // namespace ckptfs::checkpoint
