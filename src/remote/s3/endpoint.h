#pragma once

// The URLs of a bucket and of the services that issue credentials. Nothing here makes a request.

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
// Empty if the settings name none.
std::string chosen_region(const Profile& profile);
// The chosen one, or else the one to try first.
std::string first_region(const Profile& profile);

// These throw EINVAL for a bad region or URL.
Endpoint endpoint_for(const Profile& profile, const std::string& bucket, const std::string& region);
Endpoint sts_endpoint(const Profile& profile);
// With no final '/'.
std::string instance_metadata_url(const Profile& profile);
// Empty if the variables name none.
std::string container_credentials_url(const Profile& profile);

// Whether it names loopback, or the link-local address of ECS's or EKS's agent.
bool is_container_host(std::string_view url);

}  // namespace ckptfs::remote::s3
