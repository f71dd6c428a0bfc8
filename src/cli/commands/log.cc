#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/reports/lineage_graph.h"
#include "cli/reports/log_page.h"
#include "cli/reports/log_text.h"
#include "cli/reports/report_text.h"
#include "cli/tensor_options.h"

namespace ckptfs::cli {
namespace {

constexpr size_t kMostNonFiniteListed = 10;

Json logged_tag_as_json(const ops::Descent& tag, const ops::TagFigures& figures,
                        const Arguments& arguments) {
  const checkpoint::Provenance origin = tag.provenance.value_or(checkpoint::Provenance());
  const Json inputs = json_list(origin.inputs, std::bind_front(&Arguments::shown, &arguments));
  return Json::object({{"name", tag.checkpoint.path},
                       {"path", arguments.shown(tag.checkpoint.path)},
                       {"time", seconds_of(tag.checkpoint.written)},
                       {"base", tag.base ? Json(arguments.shown(*tag.base)) : Json()},
                       {"logical_bytes", figures.logical_bytes},
                       {"added_bytes", figures.added_bytes},
                       {"pending_bytes", figures.pending_bytes},
                       {"changed_share", figures.change ? Json(figures.change->share) : Json()},
                       {"estimated", figures.change && !figures.change->is_exact},
                       {"complete", tag.checkpoint.why_incomplete.empty()},
                       {"reason", json_or_null(tag.checkpoint.why_incomplete)},
                       {"weights_only", tag.is_weights_only},
                       {"made_by", json_or_null(origin.made_by)},
                       {"inputs", inputs},
                       {"note", json_or_null(origin.note)},
                       {"lossy", origin.lossy},
                       {"frozen", tag.checkpoint.inode.frozen},
                       {"problem", json_or_null(figures.problem)}});
}

Json blow_up_as_json(const ops::RunLog& log, const Arguments& arguments) {
  if (!log.blow_up) return {};
  const Json tensors = json_list(log.blow_up->tensors, [](const ops::NonFiniteTensor& one) {
    return Json::object(
        {{"file", one.file}, {"name", one.name}, {"nan", one.nan}, {"inf", one.inf}});
  });
  return Json::object({{"path", arguments.shown(log.tags[log.blow_up->tag].checkpoint.path)},
                       {"tensors", tensors}});
}

Json run_log_as_json(const ops::RunLog& log, const Arguments& arguments) {
  std::vector<Json> tags;
  for (size_t i = 0; i < log.tags.size(); ++i) {
    tags.push_back(logged_tag_as_json(log.tags[i], log.figures[i], arguments));
  }
  Json report = Json::object({{"tags", tags}});
  if (arguments.has("--check-finite")) report["non_finite"] = blow_up_as_json(log, arguments);
  return report;
}

void print_run_log(const ops::RunLog& log, const Arguments& arguments, Output& output) {
  const std::string& folder = arguments.value("DIR");
  std::vector<GraphRow> rows;
  if (arguments.has("--graph")) rows = draw_lineage(log.tags);
  while (rows.size() < log.tags.size()) rows.push_back({rows.size(), ""});
  TextTable table("<<<<>>><", {"", "TAG", "WRITTEN", "BASE", "SIZE", "ADDED", "CHANGED", ""});
  for (const auto& [i, drawing] : rows) {
    const ops::Descent& tag = log.tags[i];
    const ops::TagFigures& figures = log.figures[i];
    table.add({drawing, tag_label(folder, tag.checkpoint.path), format_time(tag.checkpoint.written),
               tag.base ? tag_label(folder, *tag.base) : "-", format_size(figures.logical_bytes),
               format_size(figures.added_bytes),
               figures.change ? changed_share_text(*figures.change) : "-",
               tag_remarks(log, i, folder)});
  }
  table.print(output);
  output.line("");
  output.line(log_totals(log));
}

void print_blow_up(const ops::RunLog& log, const Arguments& arguments, Output& output) {
  if (!log.blow_up) return output.line("No NaN or Inf was found.");
  const std::vector<ops::NonFiniteTensor>& tensors = log.blow_up->tensors;
  output.line(fmt::format("The first NaN or Inf is in {}:",
                          arguments.shown(log.tags[log.blow_up->tag].checkpoint.path)));
  for (size_t i = 0; i < std::min(kMostNonFiniteListed, tensors.size()); ++i) {
    output.line(fmt::format("  {}: {} has {}", tensors[i].file, tensors[i].name,
                            non_finite_text(tensors[i].nan, tensors[i].inf)));
  }
  if (tensors.size() > kMostNonFiniteListed) {
    output.line(
        fmt::format("  and {} more; --json lists all", tensors.size() - kMostNonFiniteListed));
  }
  if (log.blow_up->tag == 0) {
    output.line("That is the first tag. If they are meant, as in a mask, use --exclude.");
  }
}

Exit run_log(Tree& tree, const Arguments& arguments, Output& output) {
  const std::string& folder = arguments.value("DIR");
  const std::optional<std::string> page = arguments.find("--html");
  if (page) require_room_for_log_page(*page);
  const ops::RunLogOptions options{.filter = name_filter_from(arguments),
                                   .exact = arguments.has("--exact"),
                                   .by_layer = page.has_value(),
                                   .check_finite = arguments.has("--check-finite")};
  const ops::RunLog log = ops::log_run(tree, folder, options, output.progress_as("Reading"));
  if (page) write_log_page(*page, render_log_page(log, folder));
  if (arguments.has("--json")) {
    output.line(json_text(run_log_as_json(log, arguments)));
  } else if (log.tags.empty()) {
    output.line("It holds no tags.");
  } else {
    print_run_log(log, arguments, output);
    if (options.check_finite) print_blow_up(log, arguments, output);
    if (page) output.line(fmt::format("Wrote {}.", *page));
  }
  return log.blow_up ? Exit::failed : Exit::done;
}

}  // namespace

Command log_command() {
  return {
      .name = "log",
      .summary = "List tags, oldest first, with their bases, sizes and changes",
      .details =
          "ADDED is what a tag took in the store beyond the tags before it. CHANGED is the share\n"
          "of its values that differ from its base's; ~ marks an estimate from a sample of "
          "blocks.\n"
          "Globs choose the tensors that are compared and checked, and leave the sizes alone.",
      .examples = {"ckptfs log ckpt --graph", "ckptfs log ckpt/run --check-finite",
                   "ckptfs log ckpt/run --html run.html"},
      .parameters = {optional_argument("DIR", Kind::tree_path,
                                       "A folder with tags, at any depth (default: .)"),
                     {"--graph", Kind::flag, "Draw forks and merges"},
                     {"--check-finite", Kind::flag,
                      "Find the first tag with NaN or Inf, and exit with 1 if there is one"},
                     {"--html", Kind::output_path,
                      "Write a page with storage per tag and a heat map of change", "FILE"},
                     {"--exact", Kind::flag, "Compare every block instead of a sample"},
                     kIncludeOption,
                     kExcludeOption,
                     kRemoteAloneOption,
                     kJsonFlag},
      .run_on_tree = run_log,
      .needs_kept_weights = true,
      .only_reads = true,
      .runs_on_remote = true};
}

}  // namespace ckptfs::cli
