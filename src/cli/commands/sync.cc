#include "cli/command.h"
#include "cli/remote_options.h"
#include "remote/mirror.h"

namespace ckptfs::cli {
namespace {

Exit run_sync(Tree& tree, const Arguments& arguments, Output& output) {
  tree.sync(output.progress_as("Packing"));
  remote::Mirror* mirror = remote::Remotes::of(tree).mirror;
  const bool pushes = mirror != nullptr && mirror->pushes();
  if (arguments.has("--uploads") && !pushes) {
    fail(EINVAL, "all is packed, but only a mount with --push uploads; use `ckptfs push`");
  }
  if (!pushes || !(arguments.has("--uploads") || arguments.has(kUploadsIfAny))) return Exit::done;
  const remote::PushReport report = mirror->flush(output.progress_as("Pushing"));
  for (const remote::Unpushed& held : report.held) {
    output.note(fmt::format("{} was not pushed: {}", arguments.shown(held.path), held.reason));
  }
  if (!report.failed.empty()) {
    fail(EIO, "{} was not pushed: {}", report.failed[0].path, report.failed[0].reason);
  }
  return Exit::done;
}

}  // namespace

Command sync_command() {
  return {.name = "sync",
          .summary = "Wait until every closed file is packed and durable",
          .details = "Covers the whole store. Files that are still open for writing are left out.",
          .examples = {"ckptfs sync ckpt", "ckptfs sync --store store"},
          .parameters = {kAnyPathInMount,
                         {"--uploads", Kind::flag,
                          "In a mount with --push, also wait until they are pushed"}},
          .run_on_tree = run_sync};
}

}  // namespace ckptfs::cli
