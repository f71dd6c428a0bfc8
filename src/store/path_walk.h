#pragma once

#include <functional>
#include <optional>

#include "base/error.h"
#include "store/inode.h"

namespace ckptfs {

enum class Links : uint8_t { keep, follow };

// What a folder has under a name, which may be "..".
using LookUp = std::function<std::optional<Inode>(const Inode& folder, std::string_view name)>;

// The one way in which a path is resolved. Returns what `path` names, starting at the folder
// `from`. Otherwise it returns nothing, and sets `why` if that is not null. An absolute link leads
// out of the store, and so to nothing.
std::optional<Inode> walk_path(Inode from, std::string_view path, Links links,
                               const LookUp& look_up, std::optional<Error>* why = nullptr);

}  // namespace ckptfs
