#include "cli/store_owning.h"

#include <unistd.h>

#include <thread>

#include "base/error.h"
#include "base/log.h"
#include "base/subpath.h"
#include "base/text.h"
#include "cli/dispatch.h"
#include "cli/locate.h"
#include "cli/quantities.h"
#include "cli/remote_options.h"
#include "daemon/client.h"
#include "fuse/mount_table.h"

namespace ckptfs::cli {
namespace {

constexpr unsigned kMostThreads = 1024;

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

std::unique_ptr<daemon::Owner> wait_to_own(const std::string& store, const StoreOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  while (true) {
    try {
      return std::make_unique<daemon::Owner>(store, options);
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

}  // namespace

std::vector<Parameter> store_parameters() {
  return {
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

void check_store_options(const Arguments& arguments, const std::string& store,
                         const std::string& folder) {
  store_options_of(arguments);
  const std::optional<std::string> url = arguments.find("--remote");
  for (const std::string_view option : {"--push", "--remote-cache"}) {
    if (arguments.has(option) && !url) fail(EINVAL, "{} needs --remote REMOTE", option);
  }
  if (arguments.has("--push") && arguments.has("--read-only"))
    fail(EINVAL, "choose --push or --read-only");
  if (url && (path_below(store, *url) || path_below(folder, *url))) {
    fail(EINVAL, "the remote {} is inside the store or {}; choose a folder outside", *url, folder);
  }
}

std::unique_ptr<daemon::Owner> own_store(const std::string& store, const StoreOptions& options,
                                         bool logs_aloud, Output& output) {
  const bool is_new = !is_store(store);
  // The log may not be made before the folder is known to be a store.
  const std::string log = join_path(store, "log");
  const bool has_log = access(log.c_str(), F_OK) == 0;
  if (has_log) log_to_file(log, logs_aloud);
  std::unique_ptr<daemon::Owner> owner = wait_to_own(store, options);
  if (!has_log) log_to_file(log, logs_aloud);
  if (is_new) output.note(fmt::format("created a new store at {}", store));
  warn_of_network_disk(store, output);
  return owner;
}

void connect_remote(daemon::Owner& owner, const Arguments& arguments, Output& output) {
  const std::optional<std::string> url = arguments.find("--remote");
  if (!url) return;
  const auto cache = arguments.find("--remote-cache");
  const auto cache_bytes = cache ? std::optional(parse_size(*cache)) : std::nullopt;
  if (owner.mirror(*url, arguments.has("--push"), cache_bytes).has_created_remote()) {
    output.note("created a new remote at " + *url);
  }
}

}  // namespace ckptfs::cli
