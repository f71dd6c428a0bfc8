#include "cli/reports/copy_report.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"

namespace ckptfs::cli {
namespace {

Json loss_as_json(const ops::Loss& loss) {
  const Json ranges = json_list(loss.ranges, [](const Range& range) {
    return Json::object({{"offset", range.begin}, {"size", range.size()}});
  });
  return Json::object({{"path", loss.path},
                       {"saved_as", loss.saved_as},
                       {"ranges", ranges},
                       {"tensors", loss.tensors}});
}

void print_loss(const ops::Loss& loss, Output& output) {
  output.line(fmt::format("Damaged: {}, saved as {}", loss.path, loss.saved_as));
  for (const Range& range : loss.ranges) {
    output.line(fmt::format("  lost bytes {}-{} ({})", range.begin, range.end - 1,
                            format_size(range.size())));
  }
  for (const std::string& tensor : loss.tensors) output.line("  damaged tensor " + tensor);
}

}  // namespace

void print_copy_report(const ops::CopyReport& report, std::string_view verb,
                       const std::string& destination, const Arguments& arguments, Output& output) {
  if (arguments.has("--json")) {
    Json json = Json::object({{"destination", destination},
                              {"files", report.files},
                              {"bytes", report.bytes},
                              {"warnings", report.warnings}});
    if (arguments.has("--salvage")) json["lost"] = json_list(report.losses, loss_as_json);
    output.line(json_text(json));
    return;
  }
  output.notes(report.warnings);
  for (const ops::Loss& loss : report.losses) print_loss(loss, output);
  const std::string damage =
      report.losses.empty() ? "" : fmt::format("; {} of them damaged", report.losses.size());
  output.line(fmt::format("{} {} ({}) to {}{}", verb, counted(report.files, "file"),
                          format_size(report.bytes), destination, damage));
}

}  // namespace ckptfs::cli
