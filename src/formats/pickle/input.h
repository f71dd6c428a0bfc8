#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "formats/budget.h"

namespace ckptfs::formats::pickle {

// Reads forward through part of a file. Past the end it throws as load() describes.
class Input {
 public:
  Input(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget);

  uint64_t position() const { return position_; }

  uint8_t byte() {
    if (position_ - window_begin_ >= window_.size()) refill();
    return window_[position_++ - window_begin_];
  }
  uint64_t number(size_t width);  // little-endian
  std::string text(uint64_t size);
  void skip(uint64_t size);
  // Without its newline. A line over kMaxText is skipped.
  std::optional<std::string> line();

 private:
  void require(uint64_t size) const;
  void refill();

  const ByteSource& file_;
  Budget& budget_;
  uint64_t end_;
  uint64_t position_;
  uint64_t window_begin_ = 0;
  Bytes window_;
};

// The values of protocol 0's two kinds of string, from their lines.
std::string unquote_string(std::string_view line);
std::string unescape_unicode(std::string_view line);

}  // namespace ckptfs::formats::pickle
