#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/reports/json.h"
#include "remote/gc/collect.h"
#include "store/store.h"
#include "vfs/paths.h"

namespace ckptfs::cli {
namespace {

constexpr Time kDefaultWaitForPushes = 60 * kSecond;

// As a remote knows it: from the top of the store.
std::string name_on_remote(std::string_view text) {
  std::string name;
  for (const std::string_view part : split(text, '/')) {
    if (part != ".") name = join_path(name, part);
  }
  return name;
}

void check_gc_usage(const Arguments& arguments) {
  if (arguments.has("--remote")) {
    if (arguments.has("DIR") || arguments.has("--store") || arguments.has("--now")) {
      fail(EINVAL, "gc --remote takes no DIR, --store or --now; name each tag with --delete TAG");
    }
  } else if (arguments.has("--delete") || arguments.has("--wait") ||
             arguments.has("--older-than") || arguments.has("--dry-run")) {
    fail(EINVAL,
         "--delete, --older-than, --dry-run and --wait need --remote REMOTE; in a mount, `rm -r` "
         "deletes a tag");
  }
}

Exit run_remote_gc(const Arguments& arguments, Output& output) {
  remote::CollectOptions options{.dry_run = arguments.has("--dry-run"),
                                 .patience = kDefaultWaitForPushes};
  for (const std::string& tag : arguments.all("--delete"))
    options.doomed.push_back(name_on_remote(tag));
  if (const auto wait = arguments.find("--wait")) options.patience = parse_duration(*wait);
  if (const auto age = arguments.find("--older-than")) options.older_than = parse_duration(*age);
  remote::FetchCache cache(Os::real(), "");
  remote::Remote target(remote_address(arguments, "--remote"), cache);
  remote::CollectReport report;
  // Dying with the lock would hold up every other machine's pushes.
  cancel_on_signals();
  target.watch([&] { report = remote::collect(target, options); },
               [&] { output.progress("Collecting", 0, 0); });
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"dry_run", options.dry_run},
                                        {"deleted", report.deleted},
                                        {"deleted_files", report.deleted_files},
                                        {"removed_objects", report.removed_objects},
                                        {"freed_bytes", report.freed_bytes},
                                        {"noncurrent_bytes", report.noncurrent_bytes},
                                        {"stored_bytes", report.stored_bytes}})));
    return Exit::done;
  }
  if (options.dry_run) {
    for (const std::string& path : report.deleted) output.line("Would delete " + path);
  }
  if (!options.doomed.empty() || options.older_than) {
    output.line(fmt::format("{} {}.", options.dry_run ? "Would delete" : "Deleted",
                            counted(report.deleted_files, "file")));
  }
  output.line(fmt::format(fmt::runtime(options.dry_run ? "Would free {}; {} would then take {}."
                                                       : "Freed {}; {} now takes {}."),
                          format_size(report.freed_bytes), target.url(),
                          format_size(report.stored_bytes)));
  if (report.noncurrent_bytes > 0) {
    output.line(fmt::format(
        "The bucket keeps old versions, so {} more stays until a lifecycle rule expires them.",
        format_size(report.noncurrent_bytes)));
  }
  return Exit::done;
}

Exit run_gc(Tree& tree, const Arguments& arguments, Output& output) {
  // A slip of the finger must not empty the trash.
  find_path(tree, arguments.find("DIR").value_or(""));
  const uint64_t before = tree.status().stored_bytes;
  tree.store().collect(arguments.has("--now"), output.progress_as("Collecting"));
  const Status after = tree.status();
  const uint64_t freed = before - std::min(before, after.stored_bytes);
  if (arguments.has("--json")) {
    output.line(
        json_text(Json::object({{"freed_bytes", freed}, {"stored_bytes", after.stored_bytes}})));
    return Exit::done;
  }
  output.line(fmt::format("Freed {}; the store now takes {}.", format_size(freed),
                          format_size(after.stored_bytes)));
  if (const uint64_t kept = after.trash_bytes + after.version_bytes; kept > 0) {
    output.line(fmt::format("{} is kept for `ckptfs restore`{}.", format_size(kept),
                            arguments.has("--now") ? ", as the last good copy of incomplete files"
                                                   : "; --now drops it"));
  }
  return Exit::done;
}

}  // namespace

Command gc_command() {
  return {
      .name = "gc",
      .summary = "Give back the space of deleted data",
      .details =
          "A mount does this by itself where much is gained. This does it now, wherever\n"
          "anything is, for the whole store. Readers and writers may carry on meanwhile.\n"
          "With --remote it works on that remote instead, where what it removes is gone for good.\n"
          "Deleted and overwritten files stay there until --delete or --older-than names them.",
      .examples = {"ckptfs gc ckpt", "ckptfs gc --now --store store",
                   "ckptfs gc --remote s3://bucket/project --delete 'run1/step-1*'",
                   "ckptfs gc --remote s3://bucket/project --older-than 7d --dry-run"},
      .parameters =
          {kAnyPathInMount,
           {"--now", Kind::flag, "Also drop all trash and old versions, for good"},
           {"--remote", Kind::remote, "Collect s3://bucket/prefix or a folder", "REMOTE"},
           repeated_option(
               "--delete",
               "Delete this run, tag or file from the remote and its history; may be a glob",
               "TAG"),
           {"--older-than", Kind::duration,
            "Delete only what left the remote's listing that long ago", "TIME"},
           {"--dry-run", Kind::flag, "Say what would go from the remote, and change nothing"},
           {"--wait", Kind::duration, "How long to wait for pushes to end (default 1m)", "TIME"},
           kJsonFlag},
      .check_usage = check_gc_usage,
      .run_on_tree = run_gc,
      .run_here = run_remote_gc,
      .runs_here_with = "--remote",
      .needs_kept_weights = true};
}

}  // namespace ckptfs::cli
