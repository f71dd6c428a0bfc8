#include "library/boundary.h"

#include <system_error>

#include "base/error.h"
#include "base/text.h"
#include "ckptfs/error.h"
#include "ops/draft.h"

namespace ckptfs {

v1::Error::Error(int code, const std::string& message) : std::runtime_error(message), code_(code) {}

v1::Error::~Error() = default;

int v1::Error::code() const noexcept {
  return code_;
}

void library::rethrow_in_public() {
  try {
    throw;
  } catch (const Error& error) {
    throw v1::Error(error.code(), printable(error.what()));
  } catch (const std::system_error& error) {
    throw v1::Error(error.code().value(), printable(error.what()));
  } catch (const std::bad_alloc&) {
    throw v1::Error(ENOMEM, "out of memory");
  } catch (const std::exception& error) {
    throw v1::Error(EIO, printable(error.what()));
  }
}

void library::check_new_path(std::string_view path) {
  bool is_plain = !path.empty() && !path.starts_with('/') && path.find('\0') == path.npos;
  for (const std::string_view part : split(path, '/')) {
    is_plain &= part != "." && part != ".." && !is_draft_name(part);
  }
  if (is_plain) return;
  fail(EINVAL, "'{}' cannot be a name; use a relative path without . or ..", printable(path));
}

}  // namespace ckptfs
