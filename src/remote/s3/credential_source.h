#pragma once

// Which credentials the settings ask for. The order is botocore's, except that nothing is probed.

#include <functional>

#include "remote/s3/issuers.h"

namespace ckptfs::remote::s3 {

struct CredentialSource {
  // Throws as Issuers does.
  std::function<Credentials(const Issuers&)> fetch;
  std::string name;        // as in "the credentials from NAME"
  std::string if_expired;  // what the user can do

  // Makes no request and runs nothing. Throws if the settings name no source, or an unusable one.
  static CredentialSource of(const Profile& profile);
};

}  // namespace ckptfs::remote::s3
