#include "cli/copy_report.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/quantities.h"

namespace ckptfs::cli {

void print_copy_report(const ops::CopyReport& report, std::string_view verb,
                       const std::string& destination, const Arguments& arguments, Output& output) {
  if (arguments.has("--json")) {
    output.json(Json::object({{"destination", destination},
                              {"files", report.files},
                              {"bytes", report.bytes},
                              {"warnings", Json::strings(report.warnings)}}));
    return;
  }
  for (const std::string& warning : report.warnings) output.note(warning);
  output.line(fmt::format("{} {} ({}) to {}", verb, counted(report.files, "file"),
                          format_size(report.bytes), destination));
}

}  // namespace ckptfs::cli
