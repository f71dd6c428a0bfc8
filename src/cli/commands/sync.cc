#include "base/error.h"
#include "cli/command.h"
#include "cli/remote_options.h"
#include "daemon/owner.h"
#include "remote/remotes.h"
#include "remote/sync/mirror.h"

namespace ckptfs::cli {
namespace {

void finish_uploads(remote::Mirror& mirror, const Arguments& arguments, Output& output) {
  const remote::PushReport report = mirror.flush(output.progress_as("Pushing"));
  note_push(report, arguments, output);
  if (!report.failed.empty())
    fail(EIO, "{} and all else named above stayed behind", arguments.shown(report.failed[0].path));
}

Exit run_sync(daemon::Owner& owner, Tree& tree, const Arguments& arguments, Output& output) {
  remote::Mirror* mirror = remote::Remotes::of(tree).mirror();
  const bool uploads = mirror != nullptr && mirror->pushes() &&
                       (arguments.has("--uploads") || arguments.has(kUploadsIfAny));
  try {
    tree.sync(output.progress_as("Packing"));
  } catch (const Error& error) {
    // The node may be about to go, so one file that cannot be packed must not keep the rest here.
    if (uploads && error.code() != ECANCELED) finish_uploads(*mirror, arguments, output);
    throw;
  }
  if (uploads) {
    finish_uploads(*mirror, arguments, output);
  } else if (arguments.has("--uploads")) {
    fail(EINVAL, "all is packed, but only a mount with --push uploads; use `ckptfs push`");
  }
  if (const auto errors = owner.keeper().errors(); !errors.empty())
    throw Error(EIO, errors.front());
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
          .run_on_owner = run_sync,
          .needs_kept_weights = true};
}

}  // namespace ckptfs::cli
