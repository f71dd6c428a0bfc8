#include "remote/records/digest.h"

#include <fmt/core.h>
#include <xxhash.h>

namespace ckptfs::remote {

namespace {

Digest digest_from(XXH128_hash_t hash) {
  XXH128_canonical_t canonical;
  XXH128_canonicalFromHash(&canonical, hash);
  return {std::to_array(canonical.digest)};
}

}  // namespace

Digest Digest::of(ByteView data) {
  return digest_from(XXH3_128bits(data.data(), data.size()));
}

Digester::Digester() : state_(XXH3_createState(), XXH3_freeState) {
  if (!state_) throw std::bad_alloc();
  XXH3_128bits_reset(static_cast<XXH3_state_t*>(state_.get()));
}

void Digester::add(ByteView bytes) {
  XXH3_128bits_update(static_cast<XXH3_state_t*>(state_.get()), bytes.data(), bytes.size());
}

Digest Digester::finish() {
  return digest_from(XXH3_128bits_digest(static_cast<XXH3_state_t*>(state_.get())));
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
