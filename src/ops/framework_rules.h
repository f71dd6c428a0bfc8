#pragma once

#include "ops/folder_listing.h"

// What each framework's own files call for. A reason is "" when nothing is wrong.
namespace ckptfs::ops {

inline constexpr std::string_view kTrainerState = "trainer_state.json";

// Whether a file is one that a loader reads to find the others.
bool is_metadata_name(std::string_view name);
// Whether the folder's own files are parts of one checkpoint, by some framework's layout.
bool has_framework_layout(const FolderListing& folder);
// Whether the rules below can tell that its writer reached the end.
bool has_end_marker(const FolderListing& folder);

// For a tag and each folder in it, once their files are known to be whole.
std::string why_shards_are_missing(const FolderListing& folder);
// For a tag's top folder. `follows_other_writer`: the save before it was not Trainer's.
std::string why_save_did_not_end(const FolderListing& tag, bool follows_other_writer);

}  // namespace ckptfs::ops
