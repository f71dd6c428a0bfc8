#pragma once

#include <string>

#include "base/bytes.h"

namespace ckptfs::formats {

// Reads a file's small fields in order, through a buffer, and steps over the large ones unread.
// Going past the end throws the file's own error. Borrows `file`. Not thread-safe.
class FieldReader {
 public:
  explicit FieldReader(const ByteSource& file) : file_(file) {}

  uint64_t offset() const { return offset_; }
  bool ran_out() const { return ran_out_; }

  uint64_t little_endian(size_t size);  // at most 8 bytes
  uint64_t big_endian(size_t size);
  // Throws EFBIG for a name of over kMaxName bytes.
  std::string name(uint64_t size);
  void skip(uint64_t size);

  static constexpr size_t kMaxName = 4096;

 private:
  // Valid until the next call.
  ByteView take(size_t size);

  const ByteSource& file_;
  uint64_t offset_ = 0;
  bool ran_out_ = false;
  Bytes window_;
  uint64_t window_offset_ = 0;
};

}  // namespace ckptfs::formats
