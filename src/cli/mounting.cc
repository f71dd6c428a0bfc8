#include "cli/mounting.h"

#include <unistd.h>

#include <filesystem>
#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/subpath.h"
#include "base/text.h"
#include "cli/dispatch.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "cli/watchdog.h"
#include "daemon/client.h"
#include "fuse/mount_table.h"
#include "fuse/unmount.h"

namespace ckptfs::cli {
namespace {

using daemon::Owner;

constexpr unsigned kMostThreads = 1024;

StoreOptions store_options_of(const Arguments& arguments) {
  StoreOptions options;
  // A remote's names must be written down, so then only the kernel refuses changes.
  options.read_only = arguments.has("--read-only") && !arguments.has("--remote");
  options.create = !options.read_only;
  if (const auto text = arguments.find("--cache")) options.cache_bytes = parse_size(*text);
  if (const auto text = arguments.find("--threads")) options.threads = parse_count(*text);
  if (const auto text = arguments.find("--keep")) options.keep = parse_count_or_all(*text);
  if (const auto text = arguments.find("--trash")) options.trash = parse_duration(*text);
  if (arguments.has("--keep-weights") && arguments.has("--no-keep-weights"))
    fail(EINVAL, "choose --keep-weights or --no-keep-weights");
  if (arguments.has("--keep-weights")) options.keep_weights = true;
  if (arguments.has("--no-keep-weights")) options.keep_weights = false;
  if (options.cache_bytes > 0 && options.cache_bytes < kMiB) {
    fail(EINVAL, "--cache is only {}; add a unit, as in 512M", format_size(options.cache_bytes));
  }
  if (options.threads > kMostThreads) fail(EINVAL, "--threads can be {} at most", kMostThreads);
  return options;
}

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

void check_remote_options(const Arguments& arguments, const MountOptions& mount) {
  const std::optional<std::string> url = arguments.find("--remote");
  for (const std::string_view option : {"--push", "--remote-cache"}) {
    if (arguments.has(option) && !url) fail(EINVAL, "{} needs --remote REMOTE", option);
  }
  if (arguments.has("--push") && mount.read_only) fail(EINVAL, "choose --push or --read-only");
  if (url && (path_below(mount.store, *url) || path_below(mount.mount_point, *url))) {
    fail(EINVAL, "the remote {} is inside the store or its mount; choose a folder outside", *url);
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

void check_empty_or_missing(const MountOptions& mount) {
  if (is_store(mount.mount_point)) {
    fail(ENOTEMPTY, "{} is a store; the order is `ckptfs mount STORE DIR`", mount.mount_point);
  }
  std::error_code error;
  const auto status = std::filesystem::status(mount.mount_point, error);
  if (status.type() == std::filesystem::file_type::not_found) return;
  if (error.value() == ENOTCONN) {
    fail(ENOTCONN, "{0} is a stale mount point; clear it with `fusermount3 -uz {0}`",
         mount.mount_point);
  }
  if (error) fail(error.value(), "cannot use {}: {}", mount.mount_point, error.message());
  if (!std::filesystem::is_directory(status)) {
    fail(ENOTDIR, "{} is not a folder; choose a new or empty folder", mount.mount_point);
  }
  if (!Os::real().list(mount.mount_point).empty()) {
    fail(ENOTEMPTY,
         "{0} is not empty, and a mount would hide its files. Choose a new or empty folder; "
         "`ckptfs import {0} NAME --store {1}` copies checkpoints in",
         mount.mount_point, mount.store);
  }
}

// Returns if the store's owner may be on its way out.
void check_store_not_in_use(const std::string& store) {
  for (const MountEntry& other : mounts_of(store)) {
    if (is_stale(other)) continue;
    fail(EBUSY, "the store {0} is in use: it is mounted at {1}. Use that, or `ckptfs unmount {1}`",
         store, other.mount_point);
  }
  if (daemon::Client::connect(store)) {
    fail(EBUSY,
         "the store {} is in use by another ckptfs command, or by a mount that cannot be seen from "
         "here or still has open files; try again when that has ended",
         store);
  }
}

std::unique_ptr<Owner> own_store(const std::string& store, const StoreOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    try {
      return std::make_unique<Owner>(store, options);
    } catch (const Error& error) {
      const auto waited = std::chrono::steady_clock::now() - start;
      if (error.code() != EBUSY || waited > kOwnerPatience) throw;
      // After a plain umount, the old owner takes a moment to notice.
      if (!mounts_of(store).empty() || waited > std::chrono::seconds(1)) {
        check_store_not_in_use(store);
      }
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

// The log may not be made before the folder is known to be a store.
std::unique_ptr<Owner> own_store_and_log(const std::string& store, const StoreOptions& options,
                                         bool foreground) {
  // In the background, the waiting parent has the watchdog.
  std::optional<Watchdog> watchdog;
  if (foreground) watchdog.emplace(Watchdog::Of::store, store);
  const std::string log = join_path(store, "log");
  const bool has_log = access(log.c_str(), F_OK) == 0;
  if (has_log) log_to_file(log, foreground);
  std::unique_ptr<Owner> owner = own_store(store, options);
  if (!has_log) log_to_file(log, foreground);
  return owner;
}

// As late as possible: a job that restarts must find errors or its checkpoints, not an empty
// folder.
void prepare_mount_point(const MountOptions& mount, Output& output) {
  while (holds_stale_mount(mount.mount_point)) {
    unmount(mount.mount_point, WhenBusy::detach);
    output.note(fmt::format("cleared the stale mount at {}", mount.mount_point));
  }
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
  return {
      {"STORE", Kind::input_path, "The folder that holds the packed data"},
      {"DIR", Kind::input_path, "The mount point: a new or empty folder"},
      {"--foreground", Kind::flag, "Stay in front; Ctrl-C unmounts", "", "-f"},
      {"--read-only", Kind::flag, "Refuse every change"},
      {"--allow-other", Kind::flag, "Let other users in, as far as file modes allow"},
      {"--no-passthrough", Kind::flag, "Take every write through ckptfs, which is slower"},
      {"--cache", Kind::size, "Memory for decoded blocks (default 512M)", "SIZE"},
      {"--threads", Kind::count, "Threads that code blocks (default: one per CPU)", "N"},
      {"--keep", Kind::count_or_all, "Old versions kept of each file (default 1)", "N|all"},
      {"--trash", Kind::duration, "How long deleted files are kept (default 10m)", "TIME"},
      {"--keep-weights", Kind::flag,
       "Keep the weights of deleted and overwritten tags, in .history"},
      {"--no-keep-weights", Kind::flag, "Stop that, which the store otherwise remembers"},
      {"--remote", Kind::remote, "Also show the tags of s3://bucket/prefix or a folder", "REMOTE"},
      {"--push", Kind::flag, "Upload every change to that remote"},
      {"--remote-cache", Kind::size, "Disk for bytes fetched from it (default 4G)", "SIZE"}};
}

Exit mount_store(const Arguments& arguments, daemon::Background& background, Output& output) {
  const StoreOptions options = store_options_of(arguments);
  const MountOptions mount{.store = arguments.value("STORE"),
                           .mount_point = arguments.value("DIR"),
                           .read_only = arguments.has("--read-only"),
                           .allow_other = arguments.has("--allow-other"),
                           .passthrough = !arguments.has("--no-passthrough")};
  check_folders_apart(mount);
  check_remote_options(arguments, mount);
  check_fuse_device();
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
  const bool is_new = !is_store(mount.store);
  const std::unique_ptr<Owner> owner = own_store_and_log(mount.store, options, foreground);
  if (is_new) output.note(fmt::format("created a new store at {}", mount.store));
  warn_of_network_disk(mount.store, output);
  if (const auto url = arguments.find("--remote")) {
    const auto cache = arguments.find("--remote-cache");
    const auto cache_bytes = cache ? std::optional(parse_size(*cache)) : std::nullopt;
    if (owner->mirror(*url, arguments.has("--push"), cache_bytes).has_created_remote()) {
      output.note("created a new remote at " + *url);
    }
  }
  prepare_mount_point(mount, output);
  owner->mount(mount, [&stop] { stop.make(); });
  owner->serve(handle_request);
  background.detach();
  if (!background.wait_for(stop)) end_after_signal(owner->session(), stop, mount);
  log_info(fmt::format("unmounting {}", mount.mount_point));
  return Exit::done;
}

}  // namespace ckptfs::cli
