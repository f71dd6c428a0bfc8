#pragma once

// AWS Signature Version 4, as S3 and STS use it.

#include <ctime>
#include <map>
#include <optional>
#include <string>

#include "base/bytes.h"

namespace ckptfs::remote::s3 {

// By lower-case name.
using Headers = std::map<std::string, std::string, std::less<>>;
using Query = std::map<std::string, std::string>;

// Never log or store them. Without a key id, requests go unsigned.
struct Credentials {
  std::string key_id;
  std::string secret;
  std::string token;
  std::optional<time_t> expiry;

  bool fits_in_headers() const;
  bool operator==(const Credentials&) const = default;
};

std::string sha256_hex(ByteView bytes);
// The header with which a server checks a body. Object Lock refuses a PUT without one.
Headers::value_type checksum_header(ByteView body);
// As they go into a URL and into its signature.
std::string encode_path(std::string_view path, std::string_view also_kept = "");
std::string encode_query(const Query& query);

struct Signable {
  std::string_view method;
  std::string_view path;   // encoded
  std::string_view query;  // encoded
  std::string_view body_hash;
  std::string_view region;
  time_t time = 0;
  std::string_view service = "s3";
};

// Adds `authorization` and the x-amz-* headers that it needs. It covers all of `headers`.
void sign(const Signable& request, const Credentials& credentials, Headers& headers);

}  // namespace ckptfs::remote::s3
