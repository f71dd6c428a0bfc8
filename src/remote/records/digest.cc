#include "remote/records/digest.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace ckptfs::remote {

Digest Digest::of(ByteView data) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, XXH3_128bits(data.data(), data.size()));
  return {std::to_array(canonical.digest)};
}

Digest Digest::read(WireReader& in) {
  Digest digest;
  copy_bytes(in.raw(digest.bytes.size()), digest.bytes.data());
  return digest;
}

std::optional<Digest> Digest::from_hex(std::string_view text) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  Digest digest;
  if (text.size() != 2 * digest.bytes.size() || text.find_first_not_of(kDigits) != text.npos) {
    return std::nullopt;
  }
  for (size_t i = 0; i < digest.bytes.size(); ++i) {
    digest.bytes[i] = kDigits.find(text[2 * i]) << 4 | kDigits.find(text[2 * i + 1]);
  }
  return digest;
}

std::string Digest::hex() const {
  std::string text;
  for (const uint8_t byte : bytes) text += fmt::format("{:02x}", byte);
  return text;
}

}  // namespace ckptfs::remote
