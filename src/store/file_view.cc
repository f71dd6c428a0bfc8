#include "store/file_view.h"

#include "base/error.h"

namespace ckptfs {

std::string_view describe(Flaw flaw) {
  switch (flaw) {
    case Flaw::interrupted:
      return "was interrupted by a crash or a failed write";
    case Flaw::unwritten:
      return "has parts that were never written";
    case Flaw::truncated:
      return "is cut short";
    case Flaw::writing:
      return "is still being written";
    case Flaw::none:
      break;
  }
  return "";
}

void FileView::read(uint64_t offset, MutableBytes out) const {
  if (copy_slices(read_slices(offset, out.size(), nullptr), out) != out.size()) {
    fail(ERANGE, "read of {} bytes at {} passes the end of the file", out.size(), offset);
  }
}

}  // namespace ckptfs
