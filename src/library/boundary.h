#pragma once

// What stands between a caller and the layers below.

#include <exception>
#include <string_view>

namespace ckptfs::library {

// Throws the exception that is being handled as the public Error.
[[noreturn]] void rethrow_in_public();

template <typename Work>
auto with_public_errors(const Work& work) {
  try {
    return work();
  } catch (const std::exception&) {
    rethrow_in_public();
  }
}

// Throws EINVAL unless `path` leads downward from a folder. It has had no check by a kernel.
void check_new_path(std::string_view path);

}  // namespace ckptfs::library
