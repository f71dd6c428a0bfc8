#include <fmt/core.h>
#include <sys/stat.h>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"
#include "ops/restore.h"

namespace ckptfs::cli {
namespace {

std::string_view type_of(const ops::OldVersion& version) {
  if (S_ISDIR(version.inode.mode)) return "folder";
  return S_ISLNK(version.inode.mode) ? "link" : "file";
}

std::string_view fate_of(const ops::OldVersion& version) {
  return version.deleted ? "deleted" : "overwritten";
}

Json version_as_json(const ops::OldVersion& version) {
  return Json::object(
      {{"path", version.path},
       {"version", version.number},
       {"type", type_of(version)},
       {"size", version.inode.size},
       {"complete", version.flaw == Flaw::none},
       {"reason", fate_of(version)},
       {"modified", seconds_of(version.inode.mtime)},
       {"retired", seconds_of(version.retired)},
       {"expires", version.expires == 0 ? Json() : Json(seconds_of(version.expires))}});
}

std::string version_as_line(const ops::OldVersion& version, const Arguments& arguments) {
  const bool is_file = S_ISREG(version.inode.mode);
  return fmt::format(
      "{:>7}  {:>10}  {:<11} {}  {}{}{}", version.number,
      is_file ? format_size(version.inode.size) : std::string(type_of(version)), fate_of(version),
      format_time(version.retired), arguments.shown(version.path),
      version.flaw == Flaw::none ? "" : " (incomplete)",
      version.expires == 0 ? "" : fmt::format(" (until {})", format_time(version.expires)));
}

Exit run_history(Tree& tree, const Arguments& arguments, Output& output) {
  const std::string& path = arguments.value("PATH");
  const std::vector<ops::OldVersion> versions = ops::old_versions(tree, path);
  if (versions.empty() && !tree.resolve(path)) {
    fail(ENOENT, "{} does not exist, and no old version of it is kept", arguments.shown(path));
  }
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"versions", json_list(versions, version_as_json)}})));
    return Exit::done;
  }
  output.line(versions.empty() ? "No old versions are kept."
                               : fmt::format("VERSION  {:>10}  {:<31}  PATH", "SIZE", "WHEN"));
  for (const ops::OldVersion& version : versions) output.line(version_as_line(version, arguments));
  return Exit::done;
}

}  // namespace

Command history_command() {
  return {.name = "history",
          .summary = "List the overwritten and deleted versions that can be restored",
          .details =
              "For a folder, lists those of everything below it. A path's versions are numbered\n"
              "from 1, the oldest still kept. `mount --keep` and `--trash` say how long they stay.",
          .examples = {"ckptfs history ckpt/last.ckpt", "ckptfs history ckpt --json"},
          .parameters = {optional_argument(
                             "PATH", Kind::tree_path,
                             "A file or folder, which need not exist any more (default: .)"),
                         kJsonFlag},
          .run_on_tree = run_history,
          .only_reads = true};
}

}  // namespace ckptfs::cli
