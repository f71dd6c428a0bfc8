#pragma once

// AWS Signature Version 4, as S3 uses it.

#include <ctime>
#include <map>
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
};

std::string sha256_hex(ByteView bytes);
// As they go into a URL and into its signature.
std::string encode_path(std::string_view path);
std::string encode_query(const Query& query);

struct Signable {
  std::string_view method;
  std::string_view path;   // encoded
  std::string_view query;  // encoded
  std::string_view body_hash;
  std::string_view region;
  time_t time = 0;
};

// Adds `authorization` and the x-amz-* headers that it needs. It covers all of `headers`.
void sign(const Signable& request, const Credentials& credentials, Headers& headers);

}  // namespace ckptfs::remote::s3
