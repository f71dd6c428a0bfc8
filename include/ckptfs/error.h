#pragma once

#include <stdexcept>
#include <string>

namespace ckptfs::v1 {

// The one exception that the library throws. what() is a sentence for people.
class Error : public std::runtime_error {
 public:
  Error(int code, const std::string& message);
  Error(const Error&) = default;
  Error& operator=(const Error&) = default;
  ~Error() override;

  // An errno value: what a plain folder would give, EBUSY for a store that is in use, or EBADMSG
  // for stored bytes that are damaged.
  int code() const noexcept;

 private:
  int code_;
};

}  // namespace ckptfs::v1
