#pragma once

#include "store/contents/content.h"

namespace ckptfs {

// Adds a closed content that shows the first `size` bytes of `whole`, and seals both.
ContentId insert_prefix(Db& db, Content& whole, uint64_t size);

}  // namespace ckptfs
