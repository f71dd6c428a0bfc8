#include "store/file_view.h"

#include "base/error.h"

namespace ckptfs {

void FileView::read(uint64_t offset, MutableBytes out) const {
  if (copy_slices(read_slices(offset, out.size(), nullptr), out) != out.size()) {
    fail(ERANGE, "read of {} bytes at {} passes the end of the file", out.size(), offset);
  }
}

}  // namespace ckptfs
