#include "remote/s3/signature.h"

#include <openssl/evp.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::remote::s3 {
namespace {

using Sha256 = std::array<uint8_t, 32>;

std::string hex_of_sha256(const Sha256& hash) {
  std::string text;
  for (const uint8_t byte : hash) text += fmt::format("{:02x}", byte);
  return text;
}

Sha256 hmac_sha256(ByteView key, std::string_view text) {
  Sha256 mac{};
  if (HMAC(EVP_sha256(), key.data(), static_cast<int>(key.size()), bytes_of(text).data(),
           text.size(), mac.data(), nullptr) == nullptr) {
    fail(ENOTSUP, "OpenSSL cannot compute HMAC-SHA-256; check its configuration");
  }
  return mac;
}

std::string percent_encode(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
                          (c >= '0' && c <= '9') || kept.find(c) != std::string_view::npos;
    encoded += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<uint8_t>(c));
  }
  return encoded;
}

std::string amz_date(time_t time) {
  tm parts{};
  gmtime_r(&time, &parts);
  std::array<char, 32> text{};
  return {text.data(), strftime(text.data(), text.size(), "%Y%m%dT%H%M%SZ", &parts)};
}

Sha256 sha256_of(ByteView bytes) {
  Sha256 hash{};
  if (EVP_Digest(bytes.data(), bytes.size(), hash.data(), nullptr, EVP_sha256(), nullptr) != 1) {
    fail(ENOTSUP, "OpenSSL cannot compute SHA-256; check its configuration");
  }
  return hash;
}

std::string base64_of_digest(ByteView digest) {
  std::array<uint8_t, size_t{2} * EVP_MAX_MD_SIZE> text{};
  const int size = EVP_EncodeBlock(text.data(), digest.data(), static_cast<int>(digest.size()));
  return {text.begin(), text.begin() + size};
}

}  // namespace

bool Credentials::fits_in_headers() const {
  return std::ranges::all_of(key_id + token, [](char c) { return c > ' ' && c <= '~'; });
}

std::string sha256_hex(ByteView bytes) {
  return hex_of_sha256(sha256_of(bytes));
}

// Content-MD5 is the one that older servers know too. OpenSSL refuses MD5 in FIPS mode.
Headers::value_type checksum_header(ByteView body) {
  std::array<uint8_t, 16> md5{};
  if (EVP_Digest(body.data(), body.size(), md5.data(), nullptr, EVP_md5(), nullptr) == 1) {
    return {"content-md5", base64_of_digest(md5)};
  }
  return {"x-amz-checksum-sha256", base64_of_digest(sha256_of(body))};
}

std::string encode_path(std::string_view path, std::string_view also_kept) {
  return percent_encode(path, fmt::format("-._~/{}", also_kept));
}

std::string encode_query(const Query& query) {
  std::string text;
  for (const auto& [name, value] : query) {
    text += fmt::format("{}{}={}", text.empty() ? "" : "&", name, percent_encode(value, "-._~"));
  }
  return text;
}

void sign(const Signable& request, const Credentials& credentials, Headers& headers) {
  const std::string date = amz_date(request.time);
  headers["x-amz-date"] = date;
  headers["x-amz-content-sha256"] = request.body_hash;
  if (!credentials.token.empty()) headers["x-amz-security-token"] = credentials.token;

  std::string names;
  std::string lines;
  for (const auto& [name, value] : headers) {
    names += (names.empty() ? "" : ";") + name;
    lines += fmt::format("{}:{}\n", name, value);
  }
  const std::string canonical = fmt::format("{}\n{}\n{}\n{}\n{}\n{}", request.method, request.path,
                                            request.query, lines, names, request.body_hash);
  const std::string day = date.substr(0, date.find('T'));
  const std::string scope =
      fmt::format("{}/{}/{}/aws4_request", day, request.region, request.service);

  Sha256 key = hmac_sha256(bytes_of("AWS4" + credentials.secret), day);
  for (const std::string_view part : split(std::string_view(scope).substr(day.size()), '/')) {
    key = hmac_sha256(key, part);
  }
  const Sha256 signature = hmac_sha256(key, fmt::format("AWS4-HMAC-SHA256\n{}\n{}\n{}", date, scope,
                                                        sha256_hex(bytes_of(canonical))));
  headers["authorization"] =
      fmt::format("AWS4-HMAC-SHA256 Credential={}/{}, SignedHeaders={}, Signature={}",
                  credentials.key_id, scope, names, hex_of_sha256(signature));
}

}  // namespace ckptfs::remote::s3
