#pragma once

// The library is slow to compile, so other headers use only the declaration in cli/command.h.
#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "cli/command.h"

namespace ckptfs::cli {

// One line of ASCII. Bytes that are not UTF-8 become U+FFFD, and NaN and infinities become null.
std::string json_text(const Json& value);

// An array of `convert(item)` for each item.
Json json_list(const auto& items, const auto& convert) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(convert(item));
  return list;
}

template <typename T>
Json json_or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

inline Json json_or_null(const std::string& text) {
  return text.empty() ? Json() : Json(text);
}

}  // namespace ckptfs::cli
