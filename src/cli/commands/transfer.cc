#include "ops/transfer/transfer.h"

#include "base/error.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/warm_start.h"
#include "ops/draft.h"

namespace ckptfs::cli {
namespace {

uint64_t parse_row_memory(const Arguments& arguments) {
  const auto size = arguments.find("--memory");
  const uint64_t memory = size ? parse_size(*size) : ops::kDefaultRowMemory;
  if (memory < kKiB) fail(EINVAL, "--memory takes a size of 1K or more, such as 512M");
  return memory;
}

void check_transfer_usage(const Arguments& arguments) {
  parse_comparison_options(arguments);
  parse_row_memory(arguments);
}

Exit run_transfer(Tree& tree, const Arguments& arguments, Output& output) {
  ops::ComparisonOptions options = parse_comparison_options(arguments);
  options.progress = output.progress_by_stage();
  const std::string& into = arguments.value("--into");
  ops::require_unused_path(tree, into);
  const ops::Comparison comparison(tree, options);
  const bool is_made =
      ops::transfer_tag(tree, comparison, options,
                        {into, arguments.has("--allow-drop"), parse_row_memory(arguments)});

  if (arguments.has("--json")) {
    Json report = Json::object({{"tag", is_made ? Json(into) : Json()}});
    report.update(comparison_json(comparison));
    output.line(json_text(report));
  } else {
    print_comparison(comparison, output);
    if (is_made) {
      output.line(
          fmt::format("Made {}: {}", arguments.shown(into), comparison_summary(comparison)));
    }
  }
  note_obstacles(comparison, output);
  if (is_made) return Exit::done;
  const bool fits = comparison.verdict() != ops::Verdict::incompatible;
  output.note(fits ? "nothing was written; use a target with more rows or a larger max_probe, or "
                     "give --allow-drop to lose those ids"
                   : "the two are incompatible, so nothing was written");
  return Exit::failed;
}

}  // namespace

Command transfer_command() {
  return {
      .name = "transfer",
      .summary = "Make a tag with one checkpoint's values in another's layout",
      .details =
          "NEW has TARGET's files, shards and types, and SOURCE's values. Tensors that are not\n"
          "chosen, and all that is no tensor, stay TARGET's. Where a TorchRec zero-collision hash\n"
          "table has other rows or buckets, each id goes where TorchRec will look for it, with\n"
          "its embedding, metadata and optimizer state. The settings are first tried on SOURCE's\n"
          "own ids. TABLE is a table's name or a glob; without it, a setting is for all tables.",
      .examples = {"ckptfs transfer ckpt/old/step-9000 ckpt/new/step-0 --into ckpt/new/warm",
                   "ckptfs transfer ckpt/old ckpt/new --into ckpt/warm --rehash "
                   "--input-hash-size user=4000000000"},
      .parameters = warm_start_parameters(
          {kIntoOption,
           {"--allow-drop", Kind::flag, "Leave out ids that find no row, oldest first"},
           {"--memory", Kind::size, "For rows on their way; more go by disk (default: 128M)",
            "SIZE"}}),
      .check_usage = check_transfer_usage,
      .run_on_tree = run_transfer};
}

}  // namespace ckptfs::cli
