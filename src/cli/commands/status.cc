#include <fmt/core.h>

#include "base/text.h"
#include "cli/command.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/reports/json.h"
#include "daemon/owner.h"
#include "remote/remotes.h"
#include "remote/sync/mirror.h"

namespace ckptfs::cli {
namespace {

double ratio_of(const Status& status) {
  if (status.stored_bytes == 0) return 0;
  return static_cast<double>(status.logical_bytes - status.remote_only_bytes) /
         static_cast<double>(status.stored_bytes);
}

// With the index, and with what collection has yet to free.
uint64_t live_bytes_of(const Status& status) {
  const uint64_t others = status.kept_bytes + status.trash_bytes + status.version_bytes;
  return status.stored_bytes - std::min(status.stored_bytes, others);
}

uint64_t unpushed_bytes(const remote::MirrorStatus& mirror) {
  uint64_t bytes = 0;
  for (const remote::Unpushed& one : mirror.unpushed) bytes += one.bytes;
  return bytes;
}

Json mirror_as_json(const remote::MirrorStatus& mirror) {
  return Json::object({{"url", mirror.url},
                       {"push", mirror.pushes},
                       {"unpushed_bytes", unpushed_bytes(mirror)},
                       {"unpushed", unpushed_as_json(mirror.unpushed)},
                       {"conflicts", conflicts_as_json(mirror.conflicts)},
                       {"fetched_bytes", mirror.fetched_bytes},
                       {"sent_bytes", mirror.sent_bytes}});
}

void print_mirror(const remote::MirrorStatus& mirror, const Arguments& arguments, Output& output) {
  output.line(fmt::format("Unpushed {:>10}  not yet on {}{}", format_size(unpushed_bytes(mirror)),
                          mirror.url, mirror.pushes ? "" : "; this mount has no --push"));
  for (const remote::Unpushed& one : mirror.unpushed) {
    output.line(fmt::format("  {} ({}){}{}", arguments.shown(one.path), format_size(one.bytes),
                            one.reason.empty() ? "" : ": ", one.reason));
  }
  for (const auto& conflict : mirror.conflicts) output.line(describe_conflict(conflict));
}

Json status_as_json(const Status& status, const std::optional<remote::MirrorStatus>& mirror) {
  const Json uncoded = json_list(status.uncoded, [](const UncodedFile& file) {
    return Json::object({{"path", file.path}, {"size", file.size}, {"reason", file.reason}});
  });
  const Json repairs = json_list(status.repairs, [](const Repair& repair) {
    return Json::object({{"time_ns", repair.time}, {"text", repair.text}});
  });
  return Json::object({{"files", status.files},
                       {"logical_bytes", status.logical_bytes},
                       {"stored_bytes", status.stored_bytes},
                       {"pending_bytes", status.pending_bytes},
                       {"pending_files", status.pending_files},
                       {"remote_only_bytes", status.remote_only_bytes},
                       {"live_bytes", live_bytes_of(status)},
                       {"kept_bytes", status.kept_bytes},
                       {"kept_files", status.kept_files},
                       {"trash_bytes", status.trash_bytes},
                       {"trash_files", status.trash_files},
                       {"version_bytes", status.version_bytes},
                       {"version_files", status.version_files},
                       {"throttling", status.throttling},
                       {"passthrough", status.passthrough},
                       {"ratio", ratio_of(status)},
                       {"blocks_decoded", status.blocks_decoded},
                       {"uncoded", uncoded},
                       {"remote", mirror ? mirror_as_json(*mirror) : Json()},
                       {"repairs", repairs},
                       {"errors", status.errors}});
}

void print_status(const Status& status, const Arguments& arguments, Output& output) {
  output.line(fmt::format("Logical  {:>10}  in {}", format_size(status.logical_bytes),
                          counted(status.files, "file")));
  output.line(fmt::format("Stored   {:>10}  on disk", format_size(status.stored_bytes)));
  output.line(fmt::format("Pending  {:>10}  in {} not yet packed",
                          format_size(status.pending_bytes),
                          counted(status.pending_files, "file")));
  if (status.remote_only_bytes > 0) {
    output.line(fmt::format("Remote   {:>10}  fetched when read; `ckptfs pull` makes it local",
                            format_size(status.remote_only_bytes)));
  }
  if (status.kept_files > 0) {
    output.line(fmt::format("Live     {:>10}  for whole tags and all else",
                            format_size(live_bytes_of(status))));
    output.line(fmt::format("Kept     {:>10}  for {} of tags that have only their weights left",
                            format_size(status.kept_bytes), counted(status.kept_files, "file")));
  }
  if (status.trash_files > 0) {
    output.line(fmt::format("Trash    {:>10}  for {}", format_size(status.trash_bytes),
                            counted(status.trash_files, "deleted file")));
  }
  if (status.version_files > 0) {
    output.line(fmt::format("Versions {:>10}  for {}", format_size(status.version_bytes),
                            counted(status.version_files, "overwritten file")));
  }
  output.line(fmt::format("Ratio    {:>9.2f}x", ratio_of(status)));
  if (status.throttling)
    output.line("Writers are being slowed: the disk is short of room until packing catches up.");
  if (!status.uncoded.empty()) output.line("Stored without tensor coding:");
  for (const UncodedFile& file : status.uncoded) {
    output.line(fmt::format("  {} ({}): {}", arguments.shown(file.path), format_size(file.size),
                            file.reason));
  }
}

Exit run_status(daemon::Owner& owner, Tree& tree, const Arguments& arguments, Output& output) {
  Status status = tree.status();
  std::ranges::move(owner.keeper().errors(), std::back_inserter(status.errors));
  std::optional<remote::MirrorStatus> mirror;
  if (remote::Mirror* own = remote::Remotes::of(tree).mirror()) {
    mirror = own->status();
    status.errors.insert(status.errors.end(), mirror->errors.begin(), mirror->errors.end());
  }
  if (arguments.has("--json")) {
    output.line(json_text(status_as_json(status, mirror)));
    return Exit::done;
  }
  if (const std::string& path = arguments.value("DIR"); !path.empty()) {
    output.note(fmt::format("this covers the whole store; `ckptfs show` reports on {} alone",
                            arguments.shown(path)));
  }
  print_status(status, arguments, output);
  if (mirror) print_mirror(*mirror, arguments, output);
  if (!status.repairs.empty()) output.line("Repairs:");
  for (const Repair& repair : status.repairs) {
    output.line(fmt::format("  {}  {}", format_time(repair.time), repair.text));
  }
  if (!status.errors.empty()) output.line("Errors:");
  for (const std::string& error : status.errors) output.line("  " + error);
  return Exit::done;
}

}  // namespace

Command status_command() {
  return {.name = "status",
          .summary = "Show logical against stored bytes, repairs and background errors",
          .details =
              "Covers the whole store. Logical is what the files would take in a plain folder.\n"
              "Stored is all that the store takes on disk, pending files included.",
          .examples = {"ckptfs status ckpt", "ckptfs status --store store --json"},
          .parameters = {kAnyPathInMount, kJsonFlag},
          .run_on_owner = run_status,
          .only_reads = true};
}

}  // namespace ckptfs::cli
