#include "remote/sync/pull.h"

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/reports/json.h"
#include "remote/remotes.h"

namespace ckptfs::cli {
namespace {

Exit run_pull(Tree& tree, const Arguments& arguments, Output& output) {
  remote::Remote source(remote_address(arguments, "REMOTE"), remote::Remotes::of(tree).cache());
  const remote::PullReport report =
      remote::pull(tree, source, arguments.value("DIR"), output.progress_as("Pulling"));
  output.notes(report.repairs);
  output.notes(report.problems);
  for (const std::string& path : report.kept) {
    output.note(fmt::format("{} has changed here, and is kept; move it aside to get the remote's",
                            arguments.shown(path)));
  }
  for (const auto& conflict : report.conflicts) output.note(describe_conflict(conflict));
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"remote", source.url()},
                                        {"tags", report.tags},
                                        {"files", report.files},
                                        {"logical_bytes", report.logical_bytes},
                                        {"fetched_bytes", report.fetched_bytes},
                                        {"name_changes", report.name_changes},
                                        {"kept", report.kept},
                                        {"conflicts", conflicts_as_json(report.conflicts)},
                                        {"repairs", report.repairs},
                                        {"errors", report.problems}})));
  } else if (report.files > 0) {
    output.line(fmt::format("Pulled {} ({}) from {}, fetching {}.", counted(report.files, "file"),
                            format_size(report.logical_bytes), source.url(),
                            format_size(report.fetched_bytes)));
  } else if (report.name_changes > 0) {
    output.line(fmt::format("Followed {} on {}.",
                            counted(report.name_changes, "rename or deletion"), source.url()));
  } else if (!report.repairs.empty()) {
    output.line(fmt::format("Mended the store from {}.", source.url()));
  } else if (report.problems.empty()) {
    output.line(fmt::format("Nothing new to pull from {}.", source.url()));
  }
  return report.problems.empty() ? Exit::done : Exit::failed;
}

}  // namespace

Command pull_command() {
  return {
      .name = "pull",
      .summary = "Copy tags from object storage or a shared folder",
      .details =
          "Fetches only what the store lacks, checks every byte, and each tag appears whole or\n"
          "not at all. Renames and deletions on the remote are followed, and naming a tag that "
          "was\n"
          "deleted there brings it back. A file that has changed here is never overwritten. Run "
          "it\n"
          "again to resume. With --store, a missing store is created.",
      .examples = {"ckptfs pull s3://bucket/project ckpt",
                   "ckptfs pull s3://bucket/project ckpt/run1/step-200",
                   "ckptfs pull /shared/project . --store store"},
      .parameters = {kRemoteArgument,
                     {"DIR", Kind::tree_name,
                      "The mount, or the path in it of one run, tag or file to pull"},
                     kJsonFlag},
      .run_on_tree = run_pull,
      .creates_store = true};
}

}  // namespace ckptfs::cli
