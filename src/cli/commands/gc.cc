#include <fmt/core.h>

#include "base/text.h"
#include "cli/console.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "ops/tree_paths.h"
#include "remote/collect.h"
#include "store/store.h"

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

Exit run_remote_gc(const Arguments& arguments, Output& output) {
  if (arguments.has("DIR") || arguments.has("--store") || arguments.has("--now")) {
    output.note("gc --remote takes no DIR, --store or --now; name each tag with --delete TAG");
    return Exit::usage;
  }
  std::vector<std::string> doomed;
  for (const std::string& tag : arguments.all("--delete")) doomed.push_back(name_on_remote(tag));
  const auto wait = arguments.find("--wait");
  remote::FetchCache cache(Os::real(), "");
  remote::Remote target(remote_address(arguments, "--remote"), cache);
  const Time patience = wait ? parse_duration(*wait) : kDefaultWaitForPushes;
  remote::CollectReport report;
  // Dying with the lock would hold up every other machine's pushes.
  cancel_on_signals();
  target.watch([&] { report = remote::collect(target, doomed, patience); },
               [&] { output.progress("Collecting", 0, 0); });
  if (arguments.has("--json")) {
    output.json(Json::object({{"deleted_files", report.deleted_files},
                              {"removed_objects", report.removed_objects},
                              {"freed_bytes", report.freed_bytes},
                              {"stored_bytes", report.stored_bytes}}));
    return Exit::done;
  }
  if (!doomed.empty())
    output.line(fmt::format("Deleted {}.", counted(report.deleted_files, "file")));
  output.line(fmt::format("Freed {}; {} now takes {}.", format_size(report.freed_bytes),
                          target.url(), format_size(report.stored_bytes)));
  return Exit::done;
}

Exit run_gc(Tree& tree, const Arguments& arguments, Output& output) {
  if (arguments.has("--delete") || arguments.has("--wait")) {
    output.note("--delete and --wait need --remote REMOTE; in a mount, `rm -r` deletes a tag");
    return Exit::usage;
  }
  // A slip of the finger must not empty the trash.
  ops::find_path(tree, arguments.find("DIR").value_or(""));
  const uint64_t before = tree.status().stored_bytes;
  tree.store().upkeep().collect(arguments.has("--now"), output.progress_as("Collecting"));
  const Status after = tree.status();
  const uint64_t freed = before - std::min(before, after.stored_bytes);
  if (arguments.has("--json")) {
    output.json(Json::object({{"freed_bytes", freed}, {"stored_bytes", after.stored_bytes}}));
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
          "With --remote it works on that remote instead, where what it removes is gone for good.",
      .examples = {"ckptfs gc ckpt", "ckptfs gc --now --store store",
                   "ckptfs gc --remote s3://bucket/project --delete run1/step-100"},
      .parameters = {kAnyPathInMount,
                     {"--now", Kind::flag, "Also drop all trash and old versions, for good"},
                     {"--remote", Kind::remote, "Collect s3://bucket/prefix or a folder", "REMOTE"},
                     {.name = "--delete",
                      .kind = Kind::text,
                      .help = "First delete this run, tag or file from the remote",
                      .value_name = "TAG",
                      .repeats = true},
                     {"--wait", Kind::duration, "How long to wait for pushes to end (default 1m)",
                      "TIME"},
                     kJsonFlag},
      .run_on_tree = run_gc,
      .run_here = run_remote_gc,
      .runs_here_with = "--remote"};
}

}  // namespace ckptfs::cli
