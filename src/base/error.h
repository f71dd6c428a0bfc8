#pragma once

#include <fmt/core.h>

#include <cerrno>
#include <stdexcept>
#include <string>
#include <utility>

namespace ckptfs {

// The project's one error type: an errno for programs and a sentence for people.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& message) : std::runtime_error(message), code_(code) {}

  int code() const { return code_; }
  // Bytes that failed a checksum or make no sense. The mount reports these as EIO.
  bool is_damage() const { return code_ == EBADMSG; }
  // Damage, or a sector that the disk cannot read.
  bool is_unreadable() const { return is_damage() || code_ == EIO; }
  bool is_out_of_space() const { return code_ == ENOSPC || code_ == EDQUOT; }

 private:
  int code_;
};

template <typename... Args>
[[noreturn]] void fail(int code, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(code, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail_damaged(fmt::format_string<Args...> format, Args&&... args) {
  throw Error(EBADMSG, fmt::format(format, std::forward<Args>(args)...));
}

// Any failure as an Error. Running out of memory is ENOMEM, and what has no code is EIO.
Error error_from(const std::exception& failure);

// Throws the current errno as "cannot ACTION SUBJECT: reason".
[[noreturn]] void fail_errno(std::string_view action, std::string_view subject);

}  // namespace ckptfs
