#include "remote/sync/push.h"

#include "base/text.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/reports/json.h"
#include "remote/remotes.h"
#include "remote/sync/mirror.h"

namespace ckptfs::cli {
namespace {

// So that `status` need not wait for the mount's next look.
void tell_mirror_of_push(remote::Remotes& remotes, const std::string& url) {
  remote::Mirror* mirror = remotes.mirror();
  try {
    if (mirror != nullptr && mirror->url() == url) mirror->follow();
  } catch (const Error&) {
    return;  // The mount reports its own trouble.
  }
}

Exit run_push(Tree& tree, const Arguments& arguments, Output& output) {
  remote::Remotes& remotes = remote::Remotes::of(tree);
  remote::Remote target(remote_address(arguments, "REMOTE"), remotes.cache());
  const remote::PushReport report = remote::push(
      tree, target, {.top = arguments.value("DIR"), .progress = output.progress_as("Pushing")});
  tell_mirror_of_push(remotes, target.url());
  note_push(report, arguments, output);
  for (const remote::Unpushed& one : report.unfinished) {
    output.note(fmt::format("{} was pushed as it is: {}", arguments.shown(one.path), one.reason));
  }
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"remote", target.url()},
                                        {"tags", report.tags},
                                        {"files", report.files},
                                        {"logical_bytes", report.logical_bytes},
                                        {"sent_bytes", report.sent_bytes},
                                        {"name_changes", report.name_changes},
                                        {"unfinished", unpushed_as_json(report.unfinished)},
                                        {"failed", unpushed_as_json(report.failed)},
                                        {"conflicts", conflicts_as_json(report.conflicts)}})));
  } else if (report.files == 0 && report.sent_bytes > 0) {
    output.line(fmt::format("Pushed changes of names to {}.", target.url()));
  } else if (report.files == 0) {
    output.line(fmt::format("Nothing {} to {}.",
                            report.failed.empty() ? "new to push" : "was pushed", target.url()));
  } else {
    output.line(fmt::format("Pushed {} ({}) to {}, sending {}.", counted(report.files, "file"),
                            format_size(report.logical_bytes), target.url(),
                            format_size(report.sent_bytes)));
  }
  return report.failed.empty() ? Exit::done : Exit::failed;
}

}  // namespace

Command push_command() {
  return {
      .name = "push",
      .summary = "Copy tags to object storage or a shared folder",
      .details =
          "Sends only what the remote lacks, and each tag appears there whole or not at all.\n"
          "Renames and deletions go too; what leaves the listing stays in the remote's history.\n"
          "Run it again to resume. Names keep their full path in the store. S3 takes the AWS_*\n"
          "variables and ~/.aws.",
      .examples = {"ckptfs push ckpt s3://bucket/project",
                   "ckptfs push ckpt/run1/step-200 /shared/project",
                   "ckptfs push . s3://bucket/project --store store"},
      .parameters = {{"DIR", Kind::tree_path, "The mount, or one run, tag or file in it"},
                     kRemoteArgument,
                     kJsonFlag},
      .run_on_tree = run_push,
      .needs_kept_weights = true};
}

}  // namespace ckptfs::cli
