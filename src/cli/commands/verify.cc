#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/reports/json.h"
#include "ops/host/salvage.h"
#include "remote/remotes.h"
#include "remote/sync/mirror.h"
#include "remote/sync/repair.h"
#include "store/health.h"

namespace ckptfs::cli {
namespace {

std::string_view tag_of(const DamagedFile& file) {
  return parent_path(file.path);
}

Json health_as_json(const HealthReport& report) {
  const Json damaged = json_list(report.damaged, [](const DamagedFile& file) {
    return Json::object({{"tag", tag_of(file)},
                         {"path", file.path},
                         {"old_version", file.is_history},
                         {"size", file.size},
                         {"lost_bytes", file.lost_bytes},
                         {"tensors", file.tensors},
                         {"mendable", file.is_mendable}});
  });
  return Json::object({{"ok", report.is_sound()},
                       {"mendable", report.is_mendable()},
                       {"files", report.files},
                       {"blocks", report.blocks},
                       {"damaged", damaged},
                       {"problems", report.problems},
                       {"repairs", report.repairs}});
}

std::string verdict_on(const HealthReport& report, const Arguments& arguments) {
  const bool has_remote = arguments.has(kRemoteAloneOption.name);
  if (report.is_sound()) {
    return has_remote
               ? fmt::format("Read {} on the remote; 0 damaged.", counted(report.files, "file"))
               : fmt::format("All {} in {} are sound.", counted(report.blocks, "block"),
                             counted(report.files, "file"));
  }
  if (!report.is_mendable() && has_remote) {
    return fmt::format(
        "Read {} on the remote; {} damaged. That cannot be mended from parity; run `ckptfs verify "
        "--repair --remote REMOTE` on a store that has the files.",
        counted(report.files, "file"), report.damaged.size());
  }
  if (!report.is_mendable()) {
    return "What is lost cannot be mended from parity, or from a remote that answers. `ckptfs "
           "export --salvage` saves what is intact. Saving or importing a good copy mends what had "
           "been packed.";
  }
  if (arguments.has("--repair")) return "That could not be mended. No file is known to be lost.";
  return fmt::format(
      "No file is known to be lost, and this can be mended: run `ckptfs verify "
      "--repair{}`.",
      has_remote ? " --remote REMOTE" : "");
}

void print_health(const HealthReport& report, const Arguments& arguments, Output& output) {
  for (const std::string& repair : report.repairs) output.line("Repaired: " + repair);
  for (const std::string& problem : report.problems) output.line("Problem: " + problem);
  for (const DamagedFile& file : report.damaged) {
    output.line(fmt::format("Damaged: {}{}, {} of {} {}", arguments.shown(file.path),
                            file.is_history ? " (an old version)" : "",
                            format_size(file.lost_bytes), format_size(file.size),
                            file.is_mendable ? "can be mended" : "lost"));
    for (const std::string& tensor : file.tensors) output.line("  tensor " + tensor);
  }
  output.line(verdict_on(report, arguments));
}

void repair_before_opening(const std::string& store, const Arguments& arguments, Output& output) {
  if (!arguments.has("--repair")) return;
  output.notes(repair_unopened_store(store, Os::real()));
}

HealthReport verify_remote(Tree& tree, const std::string& path, const Progress& progress) {
  remote::Remotes& remotes = remote::Remotes::of(tree);
  HealthReport report = ops::check_files(tree, path, progress);
  remote::Remote& source = remotes.remote_at(remotes.mirror()->url());
  report.problems = remotes.mirror()->catalog()->damage();
  std::ranges::move(remote::hidden_damage(source), std::back_inserter(report.problems));
  source.publish_damage();
  return report;
}

// The store goes first, so that the remote is mended from a sound one.
HealthReport repair_both(Tree& tree, const Arguments& arguments, const Progress& progress) {
  Store& store = tree.store();
  remote::Remote target(remote_address(arguments, kRemoteAloneOption.name),
                        remote::Remotes::of(tree).cache());
  target.connect(false);
  remote::RemoteReader reader(store, target);
  remote::BlockFinder finder(store, target, reader);
  HealthReport report =
      store.verify(true, progress, [&](const BlockRecord& block) { return finder.fetch(block); });
  HealthReport theirs = remote::repair_remote(tree, target, progress);
  report.files = theirs.files;
  std::ranges::move(theirs.repairs, std::back_inserter(report.repairs));
  std::ranges::move(theirs.problems, std::back_inserter(report.problems));
  std::ranges::move(theirs.damaged, std::back_inserter(report.damaged));
  return report;
}

Exit run_verify(Tree& tree, const Arguments& arguments, Output& output) {
  const bool has_remote = arguments.has(kRemoteAloneOption.name);
  const bool repairs = arguments.has("--repair");
  const Progress progress = output.progress_as("Verifying");
  const HealthReport report = !has_remote ? tree.store().verify(repairs, progress)
                              : repairs   ? repair_both(tree, arguments, progress)
                                          : verify_remote(tree, arguments.value("DIR"), progress);
  if (arguments.has("--json")) {
    output.line(json_text(health_as_json(report)));
  } else {
    print_health(report, arguments, output);
  }
  // A damaged index may not give a status.
  if (const uint64_t unchecked =
          report.is_sound() && !has_remote ? tree.status().remote_only_bytes : 0) {
    output.note(fmt::format("{} is only on a remote and was not checked; --remote checks it",
                            format_size(unchecked)));
  }
  return report.is_sound() ? Exit::done : Exit::failed;
}

}  // namespace

Command verify_command() {
  return {.name = "verify",
          .summary = "Check every stored byte, and name or mend what is damaged",
          .details =
              "Reads the whole store from disk and decodes every block. Exits 1 on any damage,\n"
              "and says whether it can be mended. --repair mends from parity and from the remotes\n"
              "that the store has met; a lost or corrupt index is rebuilt only while the store is\n"
              "not mounted. With --remote, it reads every file that the remote lists in DIR\n"
              "instead. With both, the store and that remote are mended from each other; outside\n"
              "a mount and without --store, the remote is mended from its parity alone.",
          .examples = {"ckptfs verify ckpt", "ckptfs verify --repair --store store",
                       "ckptfs verify --remote s3://bucket/prefix",
                       "ckptfs verify ckpt --repair --remote s3://bucket/prefix"},
          .parameters = {kAnyPathInMount,
                         {"--repair", Kind::flag, "Mend all that can be mended"},
                         kRemoteAloneOption,
                         kJsonFlag},
          .run_on_tree = run_verify,
          .only_reads = true,
          .runs_on_remote = true,
          .before_opening = repair_before_opening};
}

}  // namespace ckptfs::cli
