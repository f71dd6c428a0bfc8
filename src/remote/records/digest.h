#pragma once

#include <array>
#include <optional>
#include <string>

#include "base/wire.h"

namespace ckptfs::remote {

// XXH3-128, highest byte first. Like hash64(), it finds damage and is no defence against forgery.
struct Digest {
  std::array<uint8_t, 16> bytes{};

  static Digest of(ByteView data);
  static Digest read(WireReader& in);

  static std::optional<Digest> from_hex(std::string_view text);

  std::string hex() const;
  auto operator<=>(const Digest&) const = default;  // NOLINT(modernize-use-nullptr): misfires
};

// Digest::of() for bytes that come in pieces. For one thread.
class Digester {
 public:
  Digester();
  void add(ByteView bytes);
  Digest finish();

 private:
  std::shared_ptr<void> state_;
};

}  // namespace ckptfs::remote
