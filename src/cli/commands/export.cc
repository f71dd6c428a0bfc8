#include "base/error.h"
#include "cli/reports/copy_report.h"

namespace ckptfs::cli {
namespace {

Exit run_export(Tree& tree, const Arguments& arguments, Output& output) {
  const std::string& folder = arguments.value("FOLDER");
  const auto copy = arguments.has("--salvage") ? ops::salvage_path : ops::export_path;
  const std::string& tag = arguments.value("TAG");
  const std::optional<std::string> only = arguments.find("--only");
  const Progress progress = output.progress_as("Exporting");
  const ops::CopyReport report = only ? ops::export_to_resume(tree, tag, *only, folder, progress)
                                      : copy(tree, tag, folder, progress);
  print_copy_report(report, "Exported", folder, arguments, output);
  return report.losses.empty() ? Exit::done : Exit::failed;
}

void check_export_usage(const Arguments& arguments) {
  if (arguments.has("--only") && arguments.has("--salvage"))
    fail(EINVAL, "choose --only or --salvage");
}

}  // namespace

Command export_command() {
  return {
      .name = "export",
      .summary = "Copy a tag out of a store, as plain files",
      .details =
          "Modes, times and links are kept. Nothing is overwritten, and nothing is written\n"
          "through a link. A failed export leaves no files behind. With --salvage, a damaged\n"
          "file is saved as NAME.damaged, with zeros for what is lost, and the exit status is 1.",
      .examples = {"ckptfs export ckpt/step-200 release",
                   "ckptfs export step-200 release --store store",
                   "ckptfs export run/step-200 release --remote s3://bucket/prefix"},
      .parameters = {{"TAG", Kind::tree_path, "A tag, a folder of tags, or one file"},
                     {"FOLDER", Kind::output_path, "A new path or an empty folder"},
                     {"--only", Kind::tree_path,
                      "Of a run, only this tag and what resuming from it needs", "TAG"},
                     {"--salvage", Kind::flag, "Go on past damage, and list what is lost"},
                     kRemoteAloneOption,
                     kJsonFlag},
      .check_usage = check_export_usage,
      .run_on_tree = run_export,
      .only_reads = true,
      .runs_on_remote = true};
}

}  // namespace ckptfs::cli
