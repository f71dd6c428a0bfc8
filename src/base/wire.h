#pragma once

#include <string>
#include <utility>

#include "base/bytes.h"

namespace ckptfs {

// Builds the store's metadata records: LEB128 numbers, fixed words and length-prefixed strings.
class WireWriter {
 public:
  void number(uint64_t value);
  void signed_number(int64_t value);  // zigzag
  void word(uint64_t value);          // eight bytes
  void raw(ByteView bytes);
  void blob(ByteView bytes);
  void text(std::string_view value) { blob(bytes_of(value)); }

  const Bytes& bytes() const { return out_; }
  Bytes take() { return std::exchange(out_, {}); }

 private:
  Bytes out_;
};

// Borrows its input. Input that ends early or is malformed throws a damage error.
class WireReader {
 public:
  explicit WireReader(ByteView bytes) : rest_(bytes) {}

  uint64_t number();
  int64_t signed_number();
  uint64_t word();
  ByteView raw(uint64_t size);
  ByteView blob() { return raw(number()); }
  std::string text() { return std::string(text_of(blob())); }
  // A count of items that take a byte or more each, so it is safe to allocate for.
  size_t count();
  bool done() const { return rest_.empty(); }

 private:
  ByteView rest_;
};

// One zstd frame, with a checksum. Those of format 1 have none.
Bytes compress_metadata(ByteView bytes);
Bytes decompress_metadata(ByteView frame, uint64_t size_limit);

}  // namespace ckptfs
