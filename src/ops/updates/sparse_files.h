#pragma once

// Sparse updates as users write them. docs/versions.md has the layouts.

#include "ops/updates/edit.h"
#include "ops/updates/targets.h"
#include "ops/updates/update_files.h"

namespace ckptfs::ops {

inline constexpr std::string_view kIndicesSuffix = ".indices";
inline constexpr std::string_view kValuesSuffix = ".values";
inline constexpr const char* kModeKey = "mode";

// Throws EINVAL for anything but "set" and "add".
SparseMode parse_sparse_mode(std::string_view text);

// For a safetensors file of KEY.indices and KEY.values, by key.
std::map<std::string, Edit> indexed_edits(const UpdateFile& file, const Targets& targets,
                                          SparseMode mode);

// For a matrix from scipy.sparse.save_npz. Nothing if the filter leaves the tensor out.
std::optional<Edit> scipy_edit(const UpdateFile& file, const std::string& key,
                               const Targets& targets, SparseMode mode);

}  // namespace ckptfs::ops
