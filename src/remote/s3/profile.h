#pragma once

// What a user's AWS_* variables and ~/.aws files say.

#include "remote/objects/object_store.h"
#include "remote/s3/signature.h"

namespace ckptfs::remote::s3 {

// Those of this process that bear on S3, with paths made absolute.
Variables variables_from_environment();
// Makes those paths absolute in the environment itself. Call it before changing folder, while the
// process has one thread.
void anchor_environment();

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);

// The variables and the chosen profile, as the files were when it was made.
class Profile {
 public:
  // Throws if a file cannot be read, or AWS_PROFILE names a profile that is in neither.
  explicit Profile(Variables variables);

  // The first of these that is not empty. Names in capitals are variables, and so are those that
  // end in _proxy. Others are the profile's keys, with "s3.KEY" for one that is nested under s3.
  std::string first_of(std::initializer_list<std::string_view> names) const;
  // Throws EACCES if there are none, unless AWS_NO_SIGN_REQUEST is set.
  Credentials credentials() const;
  // It differs once one of the files has changed.
  static std::string stamp_of_files(const Variables& variables);

 private:
  std::string name_;
  Variables values_;
};

}  // namespace ckptfs::remote::s3
