#pragma once

#include "store/contents/content.h"

namespace ckptfs {

// Adds a closed content that shows the first `size` bytes of `whole`, and seals both.
ContentId insert_prefix(Db& db, Content& whole, uint64_t size);
// The same for a copy that is under way: it is open, and Content::inherit() extends it.
ContentId insert_open_prefix(Db& db, Content& whole, uint64_t size);

// A sealed and closed content with the bytes that `source` has now, for another inode to refer to.
// That is `source` itself unless it is remote or being written. In that last case the new one has
// the flaw `midway`.
ContentId share_content(Db& db, Content& source, Flaw midway);

}  // namespace ckptfs
