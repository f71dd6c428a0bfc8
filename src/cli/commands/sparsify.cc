#include "ops/derive/sparsify.h"

#include "base/error.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "cli/tensor_options.h"

namespace ckptfs::cli {
namespace {

ops::SparsifyOptions parse_sparsify_options(const Arguments& arguments) {
  if (!arguments.has("--density")) fail(EINVAL, "say what share may move, as in --density 0.01");
  return {.base = arguments.value("BASE"),
          .target = arguments.value("TARGET"),
          .into = arguments.value("--into"),
          .density = parse_fraction(arguments.value("--density")),
          .filter = name_filter_from(arguments)};
}

Exit run_sparsify(Tree& tree, const Arguments& arguments, Output& output) {
  ops::SparsifyOptions options = parse_sparsify_options(arguments);
  options.progress = output.progress_by_stage();
  const ops::SparsifyReport report = ops::sparsify_tag(tree, options);
  output.notes(report.remarks);
  if (report.non_finite != 0) {
    output.note(fmt::format("the error leaves out {} with a change to or from NaN or infinity",
                            counted(report.non_finite, "value")));
  }
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"tag", options.into},
                                        {"values", report.values},
                                        {"differing", report.differing},
                                        {"moved", report.moved},
                                        {"non_finite", report.non_finite},
                                        {"update_l2", report.update_l2},
                                        {"error_l2", report.error_l2},
                                        {"error_max_abs", report.error_max_abs}})));
    return Exit::done;
  }
  output.line(fmt::format("Made {} (lossy): moved {} of {}; {} still differ",
                          arguments.shown(options.into), report.moved,
                          counted(report.values, "value"), report.differing - report.moved));
  output.line(fmt::format("Error against {}: L2 {:.4g} ({:.1f}% of the update), largest {:.4g}",
                          arguments.shown(options.target), report.error_l2,
                          100 * report.relative_error(), report.error_max_abs));
  return Exit::done;
}

}  // namespace

Command sparsify_command() {
  return {
      .name = "sparsify",
      .summary = "Make a tag that takes only the largest changes toward another (lossy)",
      .details =
          "NEW is a copy of BASE in which the share F of all float values, those furthest from\n"
          "TARGET, take TARGET's value. Integer tensors, tensors that are not chosen and all else\n"
          "come from BASE, and so does optimizer state unless --include asks for it.\n"
          "Use each result as the next BASE, and what was left out is carried forward.",
      .examples = {"ckptfs sparsify ckpt/step-100 ckpt/step-200 --density 0.01 --into ckpt/s-200",
                   "ckptfs sparsify ckpt/s-200 ckpt/step-300 --density 0.01 --into ckpt/s-300"},
      .parameters = {{"BASE", Kind::tree_path, "The tag to start from"},
                     {"TARGET", Kind::tree_path, "The tag to move toward"},
                     {"--density", Kind::text, "The share of values that move, from 0 to 1", "F"},
                     kIntoOption,
                     kIncludeOption,
                     kExcludeOption,
                     kJsonFlag},
      .check_usage = parse_sparsify_options,
      .run_on_tree = run_sparsify};
}

}  // namespace ckptfs::cli
