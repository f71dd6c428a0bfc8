#include "base/error.h"

#include <system_error>

namespace ckptfs {

Error error_from(const std::exception& failure) {
  if (const auto* error = dynamic_cast<const Error*>(&failure)) return *error;
  if (dynamic_cast<const std::bad_alloc*>(&failure) != nullptr) return {ENOMEM, "out of memory"};
  return {EIO, failure.what()};
}

void fail_errno(std::string_view action, std::string_view subject) {
  const int code = errno;
  fail(code, "cannot {} {}: {}", action, subject, std::generic_category().message(code));
}

}  // namespace ckptfs
