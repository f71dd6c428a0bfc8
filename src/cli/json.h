#pragma once

#include <concepts>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ckptfs::cli {

// A JSON value for reports, kept as its text so that commands need no heavy header. The text is
// ASCII: bytes that are not UTF-8 become U+FFFD, and NaN and infinities become null.
class Json {
 public:
  using Member = std::pair<std::string_view, Json>;

  Json() = default;  // null
  // NOLINTBEGIN(google-explicit-constructor): values are written in place in object()
  Json(bool value) : text_(value ? "true" : "false") {}
  Json(std::integral auto value) : text_(std::to_string(value)) {}
  Json(double value);
  Json(std::string_view value);
  Json(const std::string& value) : Json(std::string_view(value)) {}
  Json(const char* value) : Json(std::string_view(value)) {}
  // NOLINTEND(google-explicit-constructor)

  static Json object(const std::vector<Member>& members);
  static Json array(const std::vector<Json>& items);
  static Json strings(const std::vector<std::string>& items);

  const std::string& text() const { return text_; }

 private:
  std::string text_ = "null";
};

}  // namespace ckptfs::cli
