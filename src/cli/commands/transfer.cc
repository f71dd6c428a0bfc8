#include "ops/transfer/transfer.h"

#include "base/error.h"
#include "cli/quantities.h"
#include "cli/warm_start.h"
#include "ops/draft.h"

namespace ckptfs::cli {
namespace {

Exit run_transfer(Tree& tree, const Arguments& arguments, Output& output) {
  ops::ComparisonOptions options;
  uint64_t memory = ops::kDefaultRowMemory;
  try {
    if (!arguments.has("--into")) fail(EINVAL, "name the new tag with --into");
    options = parse_comparison_options(arguments, output);
    if (const auto size = arguments.find("--memory")) memory = parse_size(*size);
    if (memory < kKiB) fail(EINVAL, "--memory takes a size of 1K or more, such as 512M");
  } catch (const Error& error) {
    output.note(fmt::format("{}; see `ckptfs transfer --help`", error.what()));
    return Exit::usage;
  }
  const std::string& into = arguments.value("--into");
  ops::require_unused_path(tree, into);
  const ops::Comparison comparison(tree, options);
  const bool fits = comparison.verdict() != ops::Verdict::incompatible;
  const bool goes_ahead = fits && (comparison.dropped() == 0 || arguments.has("--allow-drop"));
  if (goes_ahead) ops::transfer_tag(tree, comparison, options, into, memory);

  if (arguments.has("--json")) {
    std::vector<Json::Member> report = comparison_json(comparison);
    report.emplace(report.begin(), "tag", goes_ahead ? Json(into) : Json());
    output.json(Json::object(report));
  } else {
    print_comparison(comparison, output);
    if (goes_ahead) {
      output.line(
          fmt::format("Made {}: {}", arguments.shown(into), comparison_summary(comparison)));
    }
  }
  note_obstacles(comparison, output);
  if (goes_ahead) return Exit::done;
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
          {{"--into", Kind::changed_tree_path, "The new tag, which must not exist", "NEW"},
           {"--allow-drop", Kind::flag, "Leave out ids that find no row, oldest first"},
           {"--memory", Kind::size, "For rows on their way; more go by disk (default: 128M)",
            "SIZE"}}),
      .run_on_tree = run_transfer};
}

}  // namespace ckptfs::cli
