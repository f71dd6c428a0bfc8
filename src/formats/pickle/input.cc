#include "formats/pickle/input.h"

#include <algorithm>
#include <charconv>

#include "formats/pickle/load.h"

namespace ckptfs::formats::pickle {
namespace {

// Takes `digits` hexadecimal digits off the front of `text`.
uint32_t take_hex(std::string_view& text, size_t digits) {
  uint32_t number = 0;
  if (text.size() < digits ||
      std::from_chars(text.data(), text.data() + digits, number, 16).ptr != text.data() + digits) {
    fail_damaged("its pickle has a bad escape in a string");
  }
  text.remove_prefix(digits);
  return number;
}

char take_char(std::string_view& text) {
  const char first = text.front();
  text.remove_prefix(1);
  return first;
}

void append_utf8(std::string& text, uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int trailing = code < 0x800 ? 1 : code < 0x10000 ? 2 : 3;
  text += static_cast<char>(0xff80 >> trailing | code >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i)
    text += static_cast<char>(0x80 | (code >> (6 * i) & 0x3f));
}

}  // namespace

Input::Input(const ByteSource& file, uint64_t begin, uint64_t end, Budget& budget)
    : file_(file),
      budget_(budget),
      end_(std::min(end, file.size())),
      position_(std::min(begin, end_)) {}

uint64_t Input::number(size_t width) {
  uint64_t value = 0;
  for (size_t i = 0; i < width; ++i) value |= uint64_t{byte()} << (8 * i);
  return value;
}

std::string Input::text(uint64_t size) {
  require(size);
  budget_.spend_on_text(size);
  std::string content(size, '\0');
  for (char& character : content) character = static_cast<char>(byte());
  return content;
}

void Input::skip(uint64_t size) {
  require(size);
  position_ += size;
}

std::optional<std::string> Input::line() {
  std::string content;
  bool is_whole = true;
  for (uint8_t next = byte(); next != '\n'; next = byte()) {
    if (content.size() == kMaxText) {
      budget_.spend_on_text(content.size());
      content.clear();
      is_whole = false;
    }
    content += static_cast<char>(next);
  }
  budget_.spend_on_text(content.size());
  if (!is_whole) return std::nullopt;
  return content;
}

void Input::require(uint64_t size) const {
  if (size <= end_ - position_) return;
  if (end_ == file_.size()) fail(ENODATA, "the file ends inside its pickle");
  fail_damaged("its pickle runs past its stated length");
}

void Input::refill() {
  constexpr uint64_t kWindow = 4 * kKiB;
  require(1);
  window_.resize(std::min(kWindow, end_ - position_));
  window_begin_ = position_;
  file_.read(position_, window_);
}

std::string unquote_string(std::string_view line) {
  if (line.size() < 2 || line.front() != line.back() || (line[0] != '\'' && line[0] != '"')) {
    fail_damaged("its pickle has a string without quotes");
  }
  line = line.substr(1, line.size() - 2);
  std::string text;
  while (!line.empty()) {
    char next = take_char(line);
    if (next == '\\' && !line.empty()) {
      next = take_char(line);
      const size_t control = std::string_view("nrt").find(next);
      if (control != std::string_view::npos) next = "\n\r\t"[control];
      if (next == 'x') next = static_cast<char>(take_hex(line, 2));
    }
    text += next;
  }
  return text;
}

std::string unescape_unicode(std::string_view line) {
  std::string text;
  while (!line.empty()) {
    uint32_t code = static_cast<uint8_t>(take_char(line));
    if (code == '\\' && (line.starts_with('u') || line.starts_with('U'))) {
      const size_t digits = take_char(line) == 'u' ? 4 : 8;
      code = take_hex(line, digits);
    }
    append_utf8(text, code);
  }
  return text;
}

}  // namespace ckptfs::formats::pickle
