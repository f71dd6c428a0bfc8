#include "fuse/unmount.h"

#include <unistd.h>

#include "base/error.h"
#include "cli/client.h"
#include "cli/remote_options.h"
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
    if (access(path.c_str(), F_OK) != 0 && errno == ENOENT) fail_errno("unmount", path);
    return {*mount};
  }
  fail(ENOENT, "{} is not a ckptfs mount; `findmnt -t fuse.ckptfs` lists them", path);
}

void finish_packing(const std::string& store, Output& output) {
  try {
    run_on_store(store, command_named("sync"), {.values = {{kUploadsIfAny, {}}}}, output);
  } catch (const Error& error) {
    fail(error.code(), "{}. Still mounted: `ckptfs unmount --now` leaves that to the next mount",
         error.what());
  }
}

void end_live_mount(const MountEntry& mount, bool now, Output& output) {
  if (!now && !mount.read_only) finish_packing(mount.store, output);
  const std::optional<Channel> owner = reach_owner(mount.store);
  const bool watching = owner && owner->send(Message::Type::watch) && owner->receive();
  unmount(mount.mount_point, WhenBusy::refuse);
  if (!watching || !mounts_of(mount.store).empty()) return;
  if (!owner->wait(kClosingPatience)) {
    fail(EBUSY, "{} is unmounted here, but the store stays in use until a container lets go of it",
         mount.mount_point);
  }
  while (owner->receive()) {
  }
}

Exit run_unmount(const Arguments& arguments, Output& output) {
  if (arguments.has("DIR") == arguments.has("--store")) {
    output.note("name either DIR or --store STORE; see `ckptfs unmount --help`");
    return Exit::usage;
  }
  for (const MountEntry& mount : mounts_to_end(arguments)) {
    if (is_stale(mount)) {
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
      .parameters = {{.name = "DIR",
                      .kind = Kind::input_path,
                      .help = "The mount point, or a path inside it",
                      .optional = true},
                     {"--now", Kind::flag, "Leave that work to the next mount; nothing is lost"},
                     {"--store", Kind::input_path, "Unmount this store instead", "STORE"}},
      .run_here = run_unmount};
}

}  // namespace ckptfs::cli
