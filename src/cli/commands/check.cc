#include <fmt/core.h>
#include "cli/reports/json.h"
#include "cli/warm_start.h"

namespace ckptfs::cli {
namespace {

Exit run_check(Tree& tree, const Arguments& arguments, Output& output) {
  ops::ComparisonOptions options = parse_comparison_options(arguments);
  options.progress = output.progress_by_stage();
  const ops::Comparison comparison(tree, options);
  const ops::Verdict verdict = comparison.verdict();
  if (arguments.has("--json")) {
    output.line(json_text(comparison_json(comparison)));
  } else {
    print_comparison(comparison, output);
    std::string line = fmt::format("Verdict: {}", verdict_text(verdict));
    if (verdict == ops::Verdict::rebucket) {
      line += ". Loading it as it is would scramble embeddings; use `ckptfs transfer`";
    } else if (verdict == ops::Verdict::copy) {
      line += fmt::format(" ({})", comparison_summary(comparison));
    }
    output.line(line);
  }
  note_obstacles(comparison, output);
  return verdict == ops::Verdict::incompatible ? Exit::failed : Exit::done;
}

}  // namespace

Command check_command() {
  return {.name = "check",
          .summary = "Say whether a checkpoint can warm-start the model of another",
          .details =
              "Compares whole tensors by name, shape and type, however they are sharded, and\n"
              "TorchRec's zero-collision hash tables by rows and buckets. The verdict is copy,\n"
              "re-bucket (ids must move, which `transfer` does) or incompatible (exit status 1).\n"
              "TABLE is a table's name or a glob; without it, a setting is for all tables.",
          .examples = {"ckptfs check ckpt/old/step-9000 ckpt/new/step-0",
                       "ckptfs check ckpt/old ckpt/new --source-buckets 16 --exclude 'head.*'"},
          .parameters = warm_start_parameters({}),
          .check_usage = parse_comparison_options,
          .run_on_tree = run_check,
          .only_reads = true};
}

}  // namespace ckptfs::cli
