#include "formats/field_reader.h"

#include <algorithm>

#include "base/error.h"

namespace ckptfs::formats {

uint64_t FieldReader::little_endian(size_t size) {
  uint64_t value = 0;
  std::memcpy(&value, take(size).data(), size);
  return value;
}

uint64_t FieldReader::big_endian(size_t size) {
  uint64_t value = 0;
  for (const uint8_t byte : take(size)) value = value << 8 | byte;
  return value;
}

std::string FieldReader::name(uint64_t size) {
  if (size > kMaxName) fail(EFBIG, "a name is over the limit of {} bytes", kMaxName);
  return std::string(text_of(take(size)));
}

void FieldReader::skip(uint64_t size) {
  if (size > file_.size() - offset_) {
    ran_out_ = true;
    // The file throws, and inspect() learns from this read that it is truncated.
    uint8_t missing = 0;
    file_.read(file_.size(), {&missing, 1});
  }
  offset_ += size;
}

ByteView FieldReader::take(size_t size) {
  const uint64_t start = offset_;
  skip(size);
  if (offset_ > window_offset_ + window_.size()) {
    window_.resize(std::min<uint64_t>(4 * kMaxName, file_.size() - start));
    file_.read(start, window_);
    window_offset_ = start;
  }
  return ByteView(window_).subspan(start - window_offset_, size);
}

}  // namespace ckptfs::formats
