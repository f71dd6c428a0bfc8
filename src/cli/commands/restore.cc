#include "ops/restore.h"

#include <fmt/core.h>

#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"

namespace ckptfs::cli {
namespace {

Exit run_restore(Tree& tree, const Arguments& arguments, Output& output) {
  ops::RestoreOptions options{.to = arguments.find("--to"),
                              .rolls_back = arguments.has("--roll-back")};
  if (const auto number = arguments.find("--version")) options.version = parse_count(*number);
  std::vector<Json> listed;
  for (const ops::OldVersion& version : ops::restore(tree, arguments.value("PATH"), options)) {
    const bool is_complete = version.flaw == Flaw::none;
    listed.push_back(Json::object({{"path", version.path},
                                   {"version", version.number},
                                   {"complete", is_complete},
                                   {"weights_only", version.is_kept_weights}}));
    if (arguments.has("--json")) continue;
    output.line(fmt::format("Restored {} as of {}{}", arguments.shown(version.path),
                            format_time(version.inode.mtime),
                            version.is_kept_weights ? " (weights only)"
                            : is_complete           ? ""
                                                    : " (incomplete)"));
  }
  if (arguments.has("--json")) output.line(json_text(Json::object({{"restored", listed}})));
  return Exit::done;
}

}  // namespace

Command restore_command() {
  return {
      .name = "restore",
      .summary = "Bring back an overwritten or deleted file or tag",
      .details =
          "A file gets its newest complete old version, and what it replaces is kept as a "
          "version.\n"
          "A deleted folder comes back with all that was deleted with it. A folder that still\n"
          "exists gets back its missing and incomplete files, and with --roll-back also the\n"
          "previous version of each file that was overwritten. A thinned tag gets its state back.\n"
          "A tag that has left the trash comes back with the weights that were kept in .history.",
      .examples = {"ckptfs restore ckpt/step-100",
                   "ckptfs restore ckpt/last.ckpt --version 1 --to ckpt/older.ckpt"},
      .parameters = {{"PATH", Kind::tree_name, "Where it used to be"},
                     {"--version", Kind::count, "As numbered by `ckptfs history`", "N"},
                     {"--to", Kind::tree_name, "Restore to this new path instead", "PATH"},
                     {"--roll-back", Kind::flag,
                      "Undo the last overwrite of each file in a folder"},
                     kJsonFlag},
      .run_on_tree = run_restore,
      .needs_kept_weights = true};
}

}  // namespace ckptfs::cli
