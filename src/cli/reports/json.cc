#include "cli/reports/json.h"

#include "base/text.h"

namespace ckptfs::cli {

// The library puts a blank after a colon only when it also breaks lines, so they are joined again.
std::string json_text(const Json& value) {
  const std::string lines = value.dump(0, ' ', true, Json::error_handler_t::replace);
  std::string text;
  for (const std::string_view line : split(lines, '\n')) {
    text += line;
    if (line.ends_with(',')) text += ' ';
  }
  return text;
}

}  // namespace ckptfs::cli
