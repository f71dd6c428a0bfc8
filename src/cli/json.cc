#include "cli/json.h"

#include <nlohmann/json.hpp>

namespace ckptfs::cli {

Json::Json(double value) : text_(nlohmann::json(value).dump()) {}

Json::Json(std::string_view value)
    : text_(nlohmann::json(value).dump(-1, ' ', true, nlohmann::json::error_handler_t::replace)) {}

Json Json::object(const std::vector<Member>& members) {
  Json json;
  json.text_ = "{";
  for (const auto& [name, value] : members) {
    if (json.text_.size() > 1) json.text_ += ", ";
    json.text_ += Json(name).text_ + ": " + value.text_;
  }
  json.text_ += '}';
  return json;
}

Json Json::array(const std::vector<Json>& items) {
  Json json;
  json.text_ = "[";
  for (const Json& item : items) {
    if (json.text_.size() > 1) json.text_ += ", ";
    json.text_ += item.text_;
  }
  json.text_ += ']';
  return json;
}

Json Json::strings(const std::vector<std::string>& items) {
  return array({items.begin(), items.end()});
}

}  // namespace ckptfs::cli
