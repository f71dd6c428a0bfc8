#include "remote/push.h"

#include "base/subpath.h"
#include "base/text.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "remote/mirror.h"

namespace ckptfs::cli {
namespace {

// So that `status` need not wait for the mount's next look.
void tell_mirror_of_push(remote::Remotes& remotes, const std::string& url) {
  remote::Mirror* mirror = remotes.mirror;
  try {
    if (mirror != nullptr && mirror->url() == url) remotes.remote_at(url).refresh();
  } catch (const Error&) {
    return;  // The mount reports its own trouble.
  }
}

Exit run_push(Tree& tree, const Arguments& arguments, Output& output) {
  remote::Remotes& remotes = remote::Remotes::of(tree);
  remote::Remote target(remote_address(arguments, "REMOTE"), remotes.cache());
  const std::string& top = arguments.value("DIR");
  const remote::PushReport report =
      remote::push(tree, target, {.top = top, .progress = output.progress_as("Pushing")});
  tell_mirror_of_push(remotes, target.url());

  bool is_done = report.failed.empty();
  for (const auto* list : {&report.held, &report.failed}) {
    for (const remote::Unpushed& one : *list) {
      output.note(fmt::format("{} was not pushed: {}", arguments.shown(one.path), one.reason));
      // A save that is under way is no failure, unless it is the very tag that was asked for.
      is_done = is_done && !path_below(one.path, top);
    }
  }
  for (const auto& conflict : report.conflicts) output.note(describe_conflict(conflict));
  if (arguments.has("--json")) {
    output.json(Json::object({{"remote", target.url()},
                              {"tags", Json::strings(report.tags)},
                              {"files", report.files},
                              {"logical_bytes", report.logical_bytes},
                              {"sent_bytes", report.sent_bytes},
                              {"unfinished", unpushed_as_json(report.held)},
                              {"failed", unpushed_as_json(report.failed)},
                              {"conflicts", conflicts_as_json(report.conflicts)}}));
  } else if (report.files == 0) {
    output.line(fmt::format("Nothing new to push to {}.", target.url()));
  } else {
    output.line(fmt::format("Pushed {} ({}) to {}, sending {}.", counted(report.files, "file"),
                            format_size(report.logical_bytes), target.url(),
                            format_size(report.sent_bytes)));
  }
  return is_done ? Exit::done : Exit::failed;
}

}  // namespace

Command push_command() {
  return {
      .name = "push",
      .summary = "Copy tags to object storage or a shared folder",
      .details =
          "Sends only what the remote lacks, and each tag appears there whole or not at all.\n"
          "Run it again to resume, or to put back objects that the remote has lost. Names keep\n"
          "their full path in the store, and nothing on the remote is deleted. S3 takes the\n"
          "AWS_* variables and ~/.aws.",
      .examples = {"ckptfs push ckpt s3://bucket/project",
                   "ckptfs push ckpt/run1/step-200 /shared/project",
                   "ckptfs push . s3://bucket/project --store store"},
      .parameters = {{"DIR", Kind::tree_path, "The mount, or one run, tag or file in it"},
                     kRemoteArgument,
                     kJsonFlag},
      .run_on_tree = run_push};
}

}  // namespace ckptfs::cli
