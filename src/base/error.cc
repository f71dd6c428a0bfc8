#include "base/error.h"

#include <system_error>

namespace ckptfs {

void fail_errno(std::string_view action, std::string_view subject) {
  const int code = errno;
  fail(code, "cannot {} {}: {}", action, subject, std::generic_category().message(code));
}

}  // namespace ckptfs
