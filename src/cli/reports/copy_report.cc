#include "cli/reports/copy_report.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/quantities.h"

namespace ckptfs::cli {
namespace {

Json losses_as_json(const std::vector<ops::Loss>& losses) {
  std::vector<Json> files;
  for (const ops::Loss& loss : losses) {
    std::vector<Json> ranges;
    ranges.reserve(loss.ranges.size());
    for (const Range& range : loss.ranges) {
      ranges.push_back(Json::object({{"offset", range.begin}, {"size", range.size()}}));
    }
    files.push_back(Json::object({{"path", loss.path},
                                  {"saved_as", loss.saved_as},
                                  {"ranges", Json::array(ranges)},
                                  {"tensors", Json::strings(loss.tensors)}}));
  }
  return Json::array(files);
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
    std::vector<Json::Member> members{{"destination", destination},
                                      {"files", report.files},
                                      {"bytes", report.bytes},
                                      {"warnings", Json::strings(report.warnings)}};
    if (arguments.has("--salvage")) members.emplace_back("lost", losses_as_json(report.losses));
    output.json(Json::object(members));
    return;
  }
  for (const std::string& warning : report.warnings) output.note(warning);
  for (const ops::Loss& loss : report.losses) print_loss(loss, output);
  const std::string damage =
      report.losses.empty() ? "" : fmt::format("; {} of them damaged", report.losses.size());
  output.line(fmt::format("{} {} ({}) to {}{}", verb, counted(report.files, "file"),
                          format_size(report.bytes), destination, damage));
}

}  // namespace ckptfs::cli
