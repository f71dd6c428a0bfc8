#include "remote/pull.h"

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"

namespace ckptfs::cli {
namespace {

Exit run_pull(Tree& tree, const Arguments& arguments, Output& output) {
  remote::Remote source(remote_address(arguments, "REMOTE"), remote::Remotes::of(tree).cache());
  const remote::PullReport report =
      remote::pull(tree, source, arguments.value("DIR"), output.progress_as("Pulling"));
  for (const std::string& problem : report.problems) output.note(problem);
  for (const std::string& path : report.kept) {
    output.note(fmt::format("{} has changed here, and is kept; move it aside to get the remote's",
                            arguments.shown(path)));
  }
  for (const auto& conflict : report.conflicts) output.note(describe_conflict(conflict));
  if (arguments.has("--json")) {
    output.json(Json::object({{"remote", source.url()},
                              {"tags", Json::strings(report.tags)},
                              {"files", report.files},
                              {"logical_bytes", report.logical_bytes},
                              {"fetched_bytes", report.fetched_bytes},
                              {"kept", Json::strings(report.kept)},
                              {"conflicts", conflicts_as_json(report.conflicts)},
                              {"errors", Json::strings(report.problems)}}));
  } else if (report.files > 0) {
    output.line(fmt::format("Pulled {} ({}) from {}, fetching {}.", counted(report.files, "file"),
                            format_size(report.logical_bytes), source.url(),
                            format_size(report.fetched_bytes)));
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
          "not at all. Run it again to resume. A file that has changed here is never\n"
          "overwritten. With --store, a missing store is created.",
      .examples = {"ckptfs pull s3://bucket/project ckpt",
                   "ckptfs pull s3://bucket/project ckpt/run1/step-200",
                   "ckptfs pull /shared/project . --store store"},
      .parameters = {kRemoteArgument,
                     {"DIR", Kind::changed_tree_path,
                      "The mount, or the path in it of one run, tag or file to pull"},
                     kJsonFlag},
      .run_on_tree = run_pull,
      .creates_store = true};
}

}  // namespace ckptfs::cli
