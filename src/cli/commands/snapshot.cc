#include "ops/snapshot.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/reports/json.h"

namespace ckptfs::cli {
namespace {

std::string snapshot_size_text(const ops::SnapshotReport& report) {
  return fmt::format("{}, {}", counted(report.files, "file"), format_size(report.bytes));
}

Exit run_snapshot_delete(Tree& tree, const Arguments& arguments, Output& output) {
  const std::string& tag = arguments.value("TAG");
  const ops::SnapshotReport report = ops::delete_snapshot(tree, tag);
  if (arguments.has("--json")) {
    output.line(
        json_text(Json::object({{"path", tag}, {"files", report.files}, {"bytes", report.bytes}})));
  } else {
    output.line(fmt::format("Deleted the snapshot {} ({})", arguments.shown(tag),
                            snapshot_size_text(report)));
  }
  return Exit::done;
}

Exit run_snapshot_make(Tree& tree, const Arguments& arguments, Output& output) {
  const std::string& tag = arguments.value("TAG");
  const std::string& path = arguments.value("NEW");
  const bool writable = arguments.has("--writable");
  const ops::SnapshotReport report = ops::make_snapshot(tree, tag, path, writable);
  for (const std::string& file : report.unfinished) {
    output.note(
        fmt::format("{} is incomplete: its writer had not finished", arguments.shown(file)));
  }
  for (const std::string& link : report.outside_links) {
    output.note(fmt::format("{} is a link that leads out of the copy, so its target is not kept",
                            arguments.shown(link)));
  }
  if (arguments.has("--json")) {
    output.line(json_text(Json::object({{"path", path},
                                        {"source", tag},
                                        {"frozen", !writable},
                                        {"files", report.files},
                                        {"bytes", report.bytes},
                                        {"unfinished", report.unfinished},
                                        {"outside_links", report.outside_links}})));
  } else {
    output.line(fmt::format("Made {} a {} copy of {} ({})", arguments.shown(path),
                            writable ? "writable" : "frozen", arguments.shown(tag),
                            snapshot_size_text(report)));
  }
  return Exit::done;
}

void check_snapshot_usage(const Arguments& arguments) {
  const bool deletes = arguments.has("--delete");
  if (deletes && (arguments.has("NEW") || arguments.has("--writable"))) {
    fail(EINVAL, "--delete takes one snapshot and no --writable: `ckptfs snapshot --delete TAG`");
  }
  if (!deletes && !arguments.has("NEW"))
    fail(EINVAL, "the copy needs a name: `ckptfs snapshot TAG NEW`");
}

Exit run_snapshot(Tree& tree, const Arguments& arguments, Output& output) {
  return (arguments.has("--delete") ? run_snapshot_delete : run_snapshot_make)(tree, arguments,
                                                                               output);
}

}  // namespace

Command snapshot_command() {
  return {
      .name = "snapshot",
      .summary = "Keep a frozen copy of a tag, or branch from it, without copying data",
      .details =
          "The copy shares TAG's data, and stays when TAG is changed or deleted. Nothing can\n"
          "change, rename or remove a frozen one but --delete, which moves it to the trash. Give\n"
          "it a name that the trainer's rotation does not match.",
      .examples = {"ckptfs snapshot ckpt/run/checkpoint-500 ckpt/keep/best",
                   "ckptfs snapshot --writable ckpt/keep/best ckpt/fork/checkpoint-500",
                   "ckptfs snapshot --delete ckpt/keep/best"},
      .parameters = {{"TAG", Kind::tree_name, "A checkpoint folder or file, or a whole run"},
                     optional_argument("NEW", Kind::tree_name,
                                       "The copy's name, which must not exist"),
                     {"--writable", Kind::flag, "Make an ordinary copy that can be changed"},
                     {"--delete", Kind::flag, "Delete the frozen snapshot TAG"},
                     kJsonFlag},
      .check_usage = check_snapshot_usage,
      .run_on_tree = run_snapshot};
}

}  // namespace ckptfs::cli
