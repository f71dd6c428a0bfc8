#include "store/health/verify.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/quantities.h"
#include "store/health/rebuild.h"

namespace ckptfs::cli {
namespace {

std::string_view tag_of(const DamagedFile& file) {
  return parent_path(file.path);
}

Json health_as_json(const HealthReport& report) {
  std::vector<Json> damaged;
  damaged.reserve(report.damaged.size());
  for (const DamagedFile& file : report.damaged) {
    damaged.push_back(Json::object({{"tag", tag_of(file)},
                                    {"path", file.path},
                                    {"old_version", file.is_history},
                                    {"size", file.size},
                                    {"lost_bytes", file.lost_bytes},
                                    {"tensors", Json::strings(file.tensors)}}));
  }
  return Json::object({{"ok", report.is_sound()},
                       {"files", report.files},
                       {"blocks", report.blocks},
                       {"damaged", Json::array(damaged)},
                       {"problems", Json::strings(report.problems)},
                       {"repairs", Json::strings(report.repairs)}});
}

void print_health(const HealthReport& report, const Arguments& arguments, Output& output) {
  for (const std::string& repair : report.repairs) output.line("Repaired: " + repair);
  for (const std::string& problem : report.problems) output.line("Problem: " + problem);
  for (const DamagedFile& file : report.damaged) {
    output.line(fmt::format("Damaged: {}{}, {} of {} lost", arguments.shown(file.path),
                            file.is_history ? " (an old version)" : "",
                            format_size(file.lost_bytes), format_size(file.size)));
    for (const std::string& tensor : file.tensors) output.line("  tensor " + tensor);
  }
  if (report.is_sound()) {
    output.line(fmt::format("All {} in {} are sound.", counted(report.blocks, "block"),
                            counted(report.files, "file")));
  } else if (!report.damaged.empty()) {
    output.line("`ckptfs export --salvage` saves what is intact. Importing a good copy mends it.");
  } else if (!arguments.has("--repair")) {
    output.line("No file is known to be affected. Run `ckptfs verify --repair`.");
  }
}

void repair_before_opening(const std::string& store, const Arguments& arguments, Output& output) {
  if (!arguments.has("--repair")) return;
  for (const std::string& note : repair_unopened_store(store, Os::real())) output.note(note);
}

Exit run_verify(Tree& tree, const Arguments& arguments, Output& output) {
  const HealthReport report =
      verify_store(tree.store(), arguments.has("--repair"), output.progress_as("Verifying"));
  if (arguments.has("--json")) {
    output.json(health_as_json(report));
  } else {
    print_health(report, arguments, output);
  }
  // A damaged index may not give a status.
  if (const uint64_t unchecked = report.is_sound() ? tree.status().remote_only_bytes : 0) {
    output.note(fmt::format("{} is only on a remote and was not checked; `ckptfs pull` checks it",
                            format_size(unchecked)));
  }
  return report.is_sound() ? Exit::done : Exit::failed;
}

}  // namespace

Command verify_command() {
  return {.name = "verify",
          .summary = "Check every stored byte, and name what is damaged",
          .details =
              "Reads the whole store from disk and decodes every block. Exits 1 on any damage.\n"
              "--repair rebuilds the store's own records from one another; a lost or corrupt\n"
              "index is rebuilt only while the store is not mounted.",
          .examples = {"ckptfs verify ckpt", "ckptfs verify --repair --store store"},
          .parameters = {kAnyPathInMount,
                         {"--repair", Kind::flag, "Rebuild a damaged index, journal or pack table"},
                         kJsonFlag},
          .run_on_tree = run_verify,
          .before_opening = repair_before_opening};
}

}  // namespace ckptfs::cli
