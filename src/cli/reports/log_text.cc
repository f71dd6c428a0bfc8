#include "cli/reports/log_text.h"

#include <fmt/core.h>
#include <fmt/ranges.h>

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/report_text.h"

namespace ckptfs::cli {
namespace {

constexpr size_t kMostInputsNamed = 4;

std::string origin_text(const checkpoint::Provenance& origin, std::string_view folder) {
  std::string text = origin.made_by;
  for (size_t i = 0; i < std::min(kMostInputsNamed, origin.inputs.size()); ++i) {
    text += (i == 0 ? " of " : ", ") + tag_label(folder, origin.inputs[i]);
  }
  if (origin.inputs.size() > kMostInputsNamed) {
    text += fmt::format(" and {} more", origin.inputs.size() - kMostInputsNamed);
  }
  return origin.note.empty() ? text : fmt::format("{} ({})", text, origin.note);
}

}  // namespace

std::string tag_label(std::string_view folder, std::string_view path) {
  if (folder.empty()) return std::string(path.empty() ? "." : path);
  if (path == folder) return std::string(base_name(path));
  const bool is_inside = path.starts_with(folder) && path[folder.size()] == '/';
  return is_inside ? std::string(path.substr(folder.size() + 1)) : fmt::format("/{}", path);
}

std::string changed_share_text(const ops::ChangeEstimate& change) {
  return (change.is_exact ? "" : "~") + percent_text(change.share);
}

std::string tag_remarks(const ops::RunLog& log, size_t tag, std::string_view folder) {
  const ops::Descent& descent = log.tags[tag];
  const ops::TagFigures& figures = log.figures[tag];
  std::vector<std::string> remarks;
  const auto add = [&](std::string text) { remarks.push_back(std::move(text)); };
  if (log.blow_up && log.blow_up->tag == tag) add("FIRST NaN OR Inf");
  if (descent.provenance && descent.provenance->lossy) add("LOSSY");
  if (!descent.checkpoint.why_incomplete.empty()) {
    add("INCOMPLETE: " + descent.checkpoint.why_incomplete);
  }
  if (descent.is_weights_only) add("weights only");
  for (const auto& [file, reason] : descent.unclassified)
    add(fmt::format("{} is kept as it is: {}", file, reason));
  if (descent.provenance) add(origin_text(*descent.provenance, folder));
  if (descent.checkpoint.inode.frozen) add("frozen");
  if (figures.pending_bytes > 0) add(format_size(figures.pending_bytes) + " not packed yet");
  if (figures.remote_bytes > 0) add(format_size(figures.remote_bytes) + " only on the remote");
  if (!figures.problem.empty()) add("not measured: " + figures.problem);
  return fmt::to_string(fmt::join(remarks, "; "));
}

std::string log_totals(const ops::RunLog& log) {
  ops::TagFigures all;
  for (const ops::TagFigures& figures : log.figures) {
    all.logical_bytes += figures.logical_bytes;
    all.added_bytes += figures.added_bytes;
    all.pending_bytes += figures.pending_bytes;
  }
  return fmt::format("{}, {} in all, added {} to the store{}.", counted(log.tags.size(), "tag"),
                     format_size(all.logical_bytes), format_size(all.added_bytes),
                     all.pending_bytes > 0 ? ", with more still to pack" : "");
}

}  // namespace ckptfs::cli
