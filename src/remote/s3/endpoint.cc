#include "remote/s3/endpoint.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::remote::s3 {
namespace {

// S3 allows a key 1,024 bytes, and ckptfs's own part takes up to 100.
constexpr size_t kLongestPrefix = 900;

bool is_alphanumeric_or(std::string_view text, std::string_view others) {
  return !text.empty() && std::ranges::all_of(lower_case(text), [&](char c) {
    return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') ||
           others.find(c) != std::string_view::npos;
  });
}

// Errors do not quote the URL, which may hold a password.
Endpoint parse_endpoint(std::string_view url) {
  const size_t colon = url.find("://");
  Endpoint endpoint{.scheme = lower_case(url.substr(0, colon))};
  if (colon == std::string_view::npos ||
      (endpoint.scheme != "http" && endpoint.scheme != "https")) {
    fail(EINVAL,
         "AWS_ENDPOINT_URL, or the profile's endpoint_url, must start with https:// or http://");
  }
  url.remove_prefix(colon + 3);
  endpoint.host = lower_case(url.substr(0, url.find('/')));
  if (!is_alphanumeric_or(endpoint.host, "-._:[]") || url.find_first_of("@?#") != url.npos) {
    fail(EINVAL,
         "AWS_ENDPOINT_URL, or the profile's endpoint_url, must be like https://host:port, "
         "with no user, password or query");
  }
  for (const std::string_view part : split(url.substr(endpoint.host.size()), '/')) {
    endpoint.path += "/" + encode_path(part);
  }
  if (endpoint.host.ends_with(endpoint.scheme == "https" ? ":443" : ":80")) {
    endpoint.host.erase(endpoint.host.rfind(':'));
  }
  return endpoint;
}

}  // namespace

Location Location::parse(std::string_view url) {
  url.remove_prefix(kScheme.size());
  Location location{.bucket = std::string(url.substr(0, url.find('/')))};
  if (location.bucket.empty()) fail(EINVAL, "the remote has no bucket; give s3://bucket/prefix");
  // Not quoted, since s3://key:secret@bucket is a common guess.
  if (!is_alphanumeric_or(location.bucket, "-._") || location.bucket.starts_with('.')) {
    fail(EINVAL,
         "a bucket's name has only letters, digits, '-', '.' and '_'. Put a host in "
         "AWS_ENDPOINT_URL, and keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY");
  }
  for (const std::string_view part : split(url.substr(location.bucket.size()), '/')) {
    if (part == "." || part == ".." || printable(part) != part) {
      fail(EINVAL, "an S3 prefix cannot have the part \"{}\"", printable(part));
    }
    location.prefix = join_path(location.prefix, part);
  }
  if (location.prefix.size() > kLongestPrefix) {
    fail(EINVAL, "an S3 prefix may have at most {} bytes", kLongestPrefix);
  }
  return location;
}

std::string Location::url() const {
  return std::string(kScheme) + join_path(bucket, prefix);
}

bool is_region_name(std::string_view text) {
  return text.size() <= 64 && is_alphanumeric_or(text, "-_");
}

Endpoint endpoint_for(const Profile& profile, const std::string& bucket,
                      const std::string& region) {
  if (!is_region_name(region))
    fail(EINVAL, "\"{}\" is no region; set AWS_REGION", printable(region));
  const std::string custom = profile.first_of(
      {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "s3.endpoint_url", "endpoint_url"});
  Endpoint endpoint =
      parse_endpoint(!custom.empty() ? custom
                                     : fmt::format("https://s3.{}.amazonaws.com{}", region,
                                                   region.starts_with("cn-") ? ".cn" : ""));
  const std::string style = profile.first_of({"s3.addressing_style"});
  // A wildcard certificate does not cover a name with a dot.
  const bool suits_host = is_alphanumeric_or(bucket, "-") && lower_case(bucket) == bucket;
  if (style == "virtual" || (style != "path" && custom.empty() && suits_host)) {
    endpoint.host = fmt::format("{}.{}", bucket, endpoint.host);
  } else {
    endpoint.path += "/" + bucket;
  }
  return endpoint;
}

}  // namespace ckptfs::remote::s3
