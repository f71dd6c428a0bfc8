#include "cli/mounting.h"

#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/subpath.h"
#include "base/text.h"
#include "cli/dispatch.h"
#include "cli/locate.h"
#include "cli/quantities.h"
#include "cli/store_owning.h"
#include "cli/watchdog.h"
#include "fuse/mount_table.h"
#include "fuse/unmount.h"
#include "ops/host/adopt.h"

namespace ckptfs::cli {
namespace {

using daemon::Owner;

void check_folders_apart(const MountOptions& mount) {
  if (path_below(mount.mount_point, mount.store)) {
    fail(EINVAL,
         "the store {} would be inside its own mount, which would hide it; use two separate "
         "folders, as in `ckptfs mount store ckpt`",
         mount.store);
  }
  if (path_below(mount.store, mount.mount_point)) {
    fail(EINVAL, "the mount point {} is inside the store; choose a folder outside it",
         mount.mount_point);
  }
}

// Whether a dead ckptfs mount is at the mount point. A live one is an error.
bool holds_stale_mount(const std::string& mount_point) {
  const auto mount = mount_holding(mount_point);
  if (!mount || mount->mount_point != mount_point) return false;
  if (is_stale(*mount)) return true;
  fail(EBUSY, "the store {0} is already mounted at {1}; use it, or run `ckptfs unmount {1}` first",
       mount->store, mount_point);
}

// Throws unless it is a folder that could be mounted on, or is missing.
bool holds_files(const MountOptions& mount) {
  if (is_store(mount.mount_point)) {
    fail(ENOTEMPTY, "{} is a store; the order is `ckptfs mount STORE DIR`", mount.mount_point);
  }
  std::error_code error;
  const auto status = std::filesystem::status(mount.mount_point, error);
  if (status.type() == std::filesystem::file_type::not_found) return false;
  if (error.value() == ENOTCONN) {
    fail(ENOTCONN, "{0} is a stale mount point; clear it with `fusermount3 -uz {0}`",
         mount.mount_point);
  }
  if (error) fail(error.value(), "cannot use {}: {}", mount.mount_point, error.message());
  if (!std::filesystem::is_directory(status)) {
    fail(ENOTDIR, "{} is not a folder; choose a new or empty folder", mount.mount_point);
  }
  return !Os::real().list(mount.mount_point).empty();
}

void check_empty_or_missing(const MountOptions& mount) {
  if (!holds_files(mount)) return;
  fail(ENOTEMPTY,
       "{0} is not empty, and a mount would hide its files. Add --adopt to move them into the "
       "store, at the same paths. Or choose a new or empty folder; `ckptfs import {0} NAME --store "
       "{1}` copies "
       "checkpoints in",
       mount.mount_point, mount.store);
}

void clear_stale_mounts(const MountOptions& mount, Output& output) {
  while (holds_stale_mount(mount.mount_point)) {
    unmount(mount.mount_point, WhenBusy::detach);
    output.note(fmt::format("cleared the stale mount at {}", mount.mount_point));
  }
}

// It stays in the foreground, so that it can show its progress and be interrupted.
void adopt_mount_point(const Arguments& arguments, const MountOptions& mount, Output& output) {
  clear_stale_mounts(mount, output);
  if (!holds_files(mount)) return;
  StoreOptions options = store_options_of(arguments);
  options.background = false;
  const std::unique_ptr<Owner> owner = own_store(mount.store, options, false, output);
  // Otherwise an old original would pass for a newer save than the remote's of the same name.
  connect_remote(*owner, arguments, output);
  owner->run([&](Tree& tree) {
    ops::require_adoptable(tree, mount.mount_point);
    // No file may leave a folder that then turns out not to take a mount.
    std::make_unique<Session>(tree, mount, [] {}).reset();
    try {
      const ops::CopyReport report =
          ops::adopt(tree, mount.mount_point, output.progress_as("Adopting"));
      output.note(fmt::format("adopted {} ({}); the store takes {}", counted(report.files, "file"),
                              format_size(report.bytes), format_size(tree.status().stored_bytes)));
    } catch (const Error& error) {
      fail(error.code(),
           "{}. Nothing is lost: what has left {} is in the store, and the same command goes on "
           "from here",
           error.what(), mount.mount_point);
    }
    return 0;
  });
}

// As late as possible: a job that restarts must find errors or its checkpoints, not an empty
// folder.
void prepare_mount_point(const MountOptions& mount, Output& output) {
  clear_stale_mounts(mount, output);
  check_empty_or_missing(mount);
  std::error_code error;
  std::filesystem::create_directories(mount.mount_point, error);
  if (error) fail(error.value(), "cannot create {}: {}", mount.mount_point, error.message());
}

// A scheduler signals the job and the mount together, and the job then saves once more. So a mount
// that is in use is served on, and never gives way to the bare folder.
void end_after_signal(Session& session, const daemon::StopRequest& stop,
                      const MountOptions& mount) {
  constexpr std::chrono::seconds kUnusedBeforeEnding{5};
  if (session.try_to_unmount()) return;
  session.keep_mount_point();
  log_error(fmt::format(
      "{0} is in use, so it stays mounted until its files are closed or another signal comes. It "
      "will then give errors until `ckptfs mount` or `ckptfs unmount {0}` clears it",
      mount.mount_point));
  const auto signalled = std::chrono::steady_clock::now();
  while (!stop.wait(std::chrono::milliseconds(100)) &&
         std::chrono::steady_clock::now() - std::max(signalled, session.last_in_use()) <
             kUnusedBeforeEnding) {
  }
}

}  // namespace

std::vector<Parameter> mount_parameters() {
  std::vector<Parameter> parameters{
      {"STORE", Kind::input_path, "The folder that holds the packed data"},
      {"DIR", Kind::input_path, "The mount point: a new or empty folder, unless with --adopt"},
      {"--foreground", Kind::flag, "Stay in front; Ctrl-C unmounts", "", "-f"},
      {"--read-only", Kind::flag, "Refuse every change"},
      {"--allow-other", Kind::flag, "Let other users in, as far as file modes allow"},
      {"--no-passthrough", Kind::flag, "Take every write through ckptfs, which is slower"},
      {"--adopt", Kind::flag, "First move what DIR holds into the store, at the same paths"}};
  std::ranges::copy(store_parameters(), std::back_inserter(parameters));
  return parameters;
}

Exit mount_store(const Arguments& arguments, daemon::Background& background, Output& output) {
  const MountOptions mount{.store = arguments.value("STORE"),
                           .mount_point = arguments.value("DIR"),
                           .read_only = arguments.has("--read-only"),
                           .allow_other = arguments.has("--allow-other"),
                           .passthrough = !arguments.has("--no-passthrough")};
  check_folders_apart(mount);
  check_store_options(arguments, mount.store, mount.mount_point);
  if (arguments.has("--adopt") && mount.read_only) fail(EINVAL, "choose --adopt or --read-only");
  check_fuse_device();
  if (arguments.has("--adopt") &&
      !daemon::run_in_child([&] { adopt_mount_point(arguments, mount, output); })) {
    return Exit::failed;
  }
  if (const Watchdog watchdog(Watchdog::Of::mount, mount.mount_point);
      !holds_stale_mount(mount.mount_point)) {
    check_empty_or_missing(mount);
  }

  const bool foreground = arguments.has("--foreground");
  if (!foreground) background.fork();
  if (!foreground && !background.is_child()) {
    const Watchdog watchdog(Watchdog::Of::store, mount.store);
    return background.wait_for_start() ? Exit::done : Exit::failed;
  }
  const daemon::StopRequest stop;
  // In the background, the waiting parent has the watchdog.
  std::optional<Watchdog> watchdog;
  if (foreground) watchdog.emplace(Watchdog::Of::store, mount.store);
  const std::unique_ptr<Owner> owner =
      own_store(mount.store, store_options_of(arguments), foreground, output);
  watchdog.reset();
  connect_remote(*owner, arguments, output);
  prepare_mount_point(mount, output);
  owner->mount(mount, [&stop] { stop.make(); });
  owner->serve(handle_request);
  background.detach();
  if (!background.wait_for(stop)) end_after_signal(owner->session(), stop, mount);
  log_info(fmt::format("unmounting {}", mount.mount_point));
  return Exit::done;
}

}  // namespace ckptfs::cli
