#include "fuse/unmount.h"

#include <unistd.h>

#include "base/error.h"
#include "cli/dispatch.h"
#include "cli/watchdog.h"
#include "daemon/client.h"
#include "fuse/mount_table.h"

namespace ckptfs::cli {
namespace {

constexpr std::chrono::seconds kClosingPatience{5};

std::vector<MountEntry> mounts_to_end(const Arguments& arguments) {
  if (const auto store = arguments.find("--store")) {
    std::vector<MountEntry> mounts = mounts_of(*store);
    if (mounts.empty()) fail(ENOENT, "the store {} is not mounted", *store);
    return mounts;
  }
  const std::string& path = arguments.value("DIR");
  if (const auto mount = mount_holding(path)) {
    const Watchdog watchdog(Watchdog::Of::store, mount->store);
    if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) fail_errno("unmount", path);
    return {*mount};
  }
  fail(ENOENT, "{} is not a ckptfs mount; `findmnt -t fuse.ckptfs` lists them", path);
}

void finish_packing(const std::string& store, Output& output) {
  try {
    pack_and_push(store, output);
  } catch (const Error& error) {
    fail(error.code(), "{}. Still mounted: `ckptfs unmount --now` leaves that to the next mount",
         error.what());
  }
}

void end_live_mount(const MountEntry& mount, bool now, Output& output) {
  if (!now && !mount.read_only) finish_packing(mount.store, output);
  const Watchdog watchdog(Watchdog::Of::store, mount.store);
  const auto owner = daemon::Client::connect(mount.store);
  const bool watching = owner && owner->watch();
  unmount(mount.mount_point, WhenBusy::refuse);
  if (!watching || !mounts_of(mount.store).empty()) return;
  if (owner->wait_until_free(kClosingPatience)) return;
  // A stopped owner could not begin to close. Connecting waits until it runs again.
  daemon::Client::connect(mount.store);
  if (owner->wait_until_free(std::chrono::seconds(1))) return;
  fail(EBUSY, "{} is unmounted here, but the store stays in use until a container lets go of it",
       mount.mount_point);
}

bool has_lost_its_owner(const MountEntry& mount) {
  const Watchdog watchdog(Watchdog::Of::store, mount.store);
  return is_stale(mount);
}

void check_unmount_usage(const Arguments& arguments) {
  if (arguments.has("DIR") == arguments.has("--store"))
    fail(EINVAL, "name either DIR or --store STORE");
}

Exit run_unmount(const Arguments& arguments, Output& output) {
  for (const MountEntry& mount : mounts_to_end(arguments)) {
    if (has_lost_its_owner(mount)) {
      unmount(mount.mount_point, WhenBusy::detach);
      output.note(fmt::format("cleared the stale mount at {}", mount.mount_point));
    } else {
      end_live_mount(mount, arguments.has("--now"), output);
    }
  }
  return Exit::done;
}

}  // namespace

Command unmount_command() {
  return {
      .name = "unmount",
      .summary = "Finish packing and pushing, unmount, and wait until the store is free",
      .details = "Also clears a stale mount point, whose process has died.",
      .examples = {"ckptfs unmount ckpt", "ckptfs unmount --now --store store"},
      .parameters = {optional_argument("DIR", Kind::input_path,
                                       "The mount point, or a path inside it"),
                     {"--now", Kind::flag, "Leave that work to the next mount; nothing is lost"},
                     {"--store", Kind::input_path, "Unmount this store instead", "STORE"}},
      .check_usage = check_unmount_usage,
      .run_here = run_unmount};
}

}  // namespace ckptfs::cli
