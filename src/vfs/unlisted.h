#pragma once

// Stored folders that programs can open but do not see in a listing. Thread-safe.

#include "vfs/tree_edit.h"

namespace ckptfs {

// In the top folder. Files are put together there before they take their place.
inline constexpr std::string_view kScratchFolderName = ".ckptfs-draft-scratch";

// Whether it is a .history that holds kept weights. Its sticky bit tells it from a user's own
// folder of that name, and unlike an extended attribute it survives `export` and `import`.
bool is_kept_history(std::string_view name, const Inode& inode);
bool is_kept_history(const IndexView& index, const Inode& inode);

// The .history of `directory`, which is made if it is missing.
Ino make_kept_history(TreeEdit& edit, Ino directory);

// If the folder at that name looks empty, moves its kept weights to the trash, so that it is.
void empty_of_kept_weights(TreeEdit& edit, Ino directory, std::string_view name);

}  // namespace ckptfs
