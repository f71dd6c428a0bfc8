#include "remote/s3/endpoint.h"

#include <arpa/inet.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "remote/s3/signature.h"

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
Endpoint parse_endpoint(std::string_view url, std::string_view setting) {
  const size_t colon = url.find("://");
  Endpoint endpoint{.scheme = lower_case(url.substr(0, colon))};
  if (colon == std::string_view::npos ||
      (endpoint.scheme != "http" && endpoint.scheme != "https")) {
    fail(EINVAL, "{} must start with https:// or http://", setting);
  }
  url.remove_prefix(colon + 3);
  endpoint.host = lower_case(url.substr(0, url.find('/')));
  if (!is_alphanumeric_or(endpoint.host, "-._:[]") || url.find_first_of("@?#") != url.npos) {
    fail(EINVAL, "{} must be like https://host:port, with no user, password or query", setting);
  }
  for (const std::string_view part : split(url.substr(endpoint.host.size()), '/')) {
    endpoint.path += "/" + encode_path(part);
  }
  if (endpoint.host.ends_with(endpoint.scheme == "https" ? ":443" : ":80")) {
    endpoint.host.erase(endpoint.host.rfind(':'));
  }
  return endpoint;
}

// `custom` may be empty, for AWS's own.
Endpoint service_endpoint(const std::string& custom, std::string_view service,
                          const std::string& region) {
  if (!is_region_name(region)) {
    fail(EINVAL, "\"{}\" is no region; set AWS_REGION", printable(region));
  }
  return parse_endpoint(!custom.empty()
                            ? custom
                            : fmt::format("https://{}.{}.amazonaws.com{}", service, region,
                                          region.starts_with("cn-") ? ".cn" : ""),
                        "AWS_ENDPOINT_URL, or the profile's endpoint_url,");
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

std::string chosen_region(const Profile& profile) {
  return profile.first_of({"AWS_REGION", "AWS_DEFAULT_REGION", "region"});
}

std::string first_region(const Profile& profile) {
  const std::string region = chosen_region(profile);
  return region.empty() ? "us-east-1" : region;
}

Endpoint endpoint_for(const Profile& profile, const std::string& bucket,
                      const std::string& region) {
  const std::string custom = profile.first_of(
      {"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL", "s3.endpoint_url", "endpoint_url"});
  Endpoint endpoint = service_endpoint(custom, "s3", region);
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

Endpoint sts_endpoint(const Profile& profile) {
  const std::string custom = profile.first_of(
      {"AWS_ENDPOINT_URL_STS", "AWS_ENDPOINT_URL", "sts.endpoint_url", "endpoint_url"});
  return service_endpoint(custom, "sts", first_region(profile));
}

std::string instance_metadata_url(const Profile& profile) {
  const std::string custom =
      profile.first_of({"AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint"});
  if (!custom.empty()) {
    const Endpoint endpoint = parse_endpoint(custom, "AWS_EC2_METADATA_SERVICE_ENDPOINT");
    return endpoint.origin() + endpoint.path;
  }
  const std::string mode = profile.first_of(
      {"AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode"});
  return lower_case(mode) == "ipv6" ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
}

std::string container_credentials_url(const Profile& profile) {
  const std::string relative = profile.first_of({"AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"});
  if (relative.starts_with('/')) return "http://169.254.170.2" + relative;
  if (!relative.empty()) fail(EINVAL, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI must start with /");
  std::string url = profile.first_of({"AWS_CONTAINER_CREDENTIALS_FULL_URI"});
  const std::string lower = lower_case(url);
  if (url.empty() || lower.starts_with("https://")) return url;
  if (lower.starts_with("http://") && is_container_host(url)) return url;
  fail(EINVAL,
       "AWS_CONTAINER_CREDENTIALS_FULL_URI must start with https://, or with http:// and a "
       "loopback address or that of ECS's or EKS's agent");
}

bool is_container_host(std::string_view url) {
  url.remove_prefix(std::min(url.size(), url.find("://") + 3));
  std::string host = lower_case(url.substr(0, url.find_first_of("/?#")));
  // With a user's name, what looks like the host would not be it.
  if (!is_alphanumeric_or(host, "-._:[]")) return false;
  host = host.substr(0, host.starts_with('[') ? host.find(']') + 1 : host.find(':'));
  in_addr address{};
  if (inet_pton(AF_INET, host.c_str(), &address) == 1 && host.starts_with("127.")) return true;
  return host == "localhost" || host == "[::1]" || host == "169.254.170.2" ||
         host == "169.254.170.23" || host == "[fd00:ec2::23]";
}

}  // namespace ckptfs::remote::s3
