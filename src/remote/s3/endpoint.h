#pragma once

// From s3://bucket/prefix to the URL that serves it. Nothing here makes a request.

#include <string>

#include "remote/s3/profile.h"

namespace ckptfs::remote::s3 {

inline constexpr std::string_view kScheme = "s3://";

struct Location {
  std::string bucket;
  std::string prefix;  // with no '/' at either end

  // Throws EINVAL. `url` starts with kScheme.
  static Location parse(std::string_view url);
  std::string url() const;
};

struct Endpoint {
  std::string scheme;
  std::string host;  // with its port, unless that is the scheme's own
  std::string path;  // of the bucket, encoded, with no final '/'

  std::string origin() const { return scheme + "://" + host; }
};

bool is_region_name(std::string_view text);
// Throws EINVAL for a bad region or endpoint URL.
Endpoint endpoint_for(const Profile& profile, const std::string& bucket, const std::string& region);

}  // namespace ckptfs::remote::s3
