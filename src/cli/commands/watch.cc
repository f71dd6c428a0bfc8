#include "ops/host/watch.h"

#include <filesystem>

#include "base/error.h"
#include "base/log.h"
#include "base/subpath.h"
#include "base/text.h"
#include "cli/console.h"
#include "cli/dispatch.h"
#include "cli/locate.h"
#include "cli/remote_options.h"
#include "cli/store_owning.h"
#include "daemon/background.h"
#include "fuse/mount_table.h"

namespace ckptfs::cli {
namespace {

void check_watch_usage(const Arguments& arguments) {
  if (!arguments.has("--store")) fail(EINVAL, "name the store with --store STORE");
}

void check_watched_folder(const std::string& folder, const std::string& store) {
  if (path_below(folder, store) || path_below(store, folder)) {
    fail(EINVAL, "the store {} overlaps {}; use two separate folders", store, folder);
  }
  if (mount_holding(folder))
    fail(EINVAL, "{} is in a ckptfs mount, which needs no watching", folder);
  std::error_code missing;
  if (std::filesystem::exists(folder, missing) && !std::filesystem::is_directory(folder, missing)) {
    fail(ENOTDIR, "{} is not a folder; name the one that the trainer saves to", folder);
  }
}

// Returns whether every finished checkpoint is in the tree.
bool watch_until(const daemon::StopRequest& stop, Tree& tree, const std::string& folder,
                 const std::string& tag) {
  using std::chrono::milliseconds;
  const auto log_taken = [](const std::string& path, uint64_t bytes) {
    log_info(fmt::format("took in {} ({})", path.empty() ? "." : path, format_size(bytes)));
  };
  tree.edit([&](TreeEdit& edit) { edit.make_folders(kRootIno, tag); });
  ops::Watcher watcher(tree, folder, tag, {log_taken, log_error});
  log_info("watching " + folder);
  for (milliseconds pause(0); !stop.wait(pause);) {
    const Time start = thread_cpu_time();
    watcher.look();
    // A large folder takes a while to list, and must not keep a core busy.
    const std::chrono::nanoseconds spent(thread_cpu_time() - start);
    pause = std::clamp(std::chrono::duration_cast<milliseconds>(4 * spent), milliseconds(100),
                       milliseconds(1000));
  }
  return watcher.finish();
}

Exit run_watch(const Arguments& arguments, Output& output) {
  const std::string& folder = arguments.value("FOLDER");
  const std::string& store = arguments.value("--store");
  const std::string tag = name_in_store(arguments.value("TAG"), store);
  check_watched_folder(folder, store);
  check_store_options(arguments, store, folder);
  const daemon::StopRequest stop;
  const auto owner = own_store(store, store_options_of(arguments), true, output);
  connect_remote(*owner, arguments, output);
  owner->start_background_work();
  owner->serve(handle_request);
  const bool has_all =
      owner->run([&](Tree& tree) { return watch_until(stop, tree, folder, tag) ? 1 : 0; }) != 0;
  const Exit synced =
      run_in(*owner, command_named("sync"), {.values = {{kUploadsIfAny, {}}}}, output);
  return has_all ? synced : Exit::failed;
}

}  // namespace

Command watch_command() {
  std::vector<Parameter> parameters{
      {"FOLDER", Kind::input_path, "The plain folder that the trainer saves to"},
      {"TAG", Kind::text, "Its name in the store"},
      {"--store", Kind::input_path, "The store, which is created if it is missing", "STORE"}};
  std::ranges::copy(store_parameters(), std::back_inserter(parameters));
  return {.name = "watch",
          .summary = "Take each finished checkpoint of a plain folder into a store, without FUSE",
          .details =
              "FOLDER is never changed, and the trainer may rotate it as it likes. The store\n"
              "keeps every tag, or with --keep-weights only the weights of those that were\n"
              "rotated away. A tag that went before it could be taken in is reported. On SIGTERM\n"
              "or Ctrl-C, it takes in what is finished, waits for uploads, and exits with 0.",
          .examples = {"ckptfs watch out run1 --store store",
                       "ckptfs watch out run1 --store store --remote s3://bucket/project --push"},
          .parameters = std::move(parameters),
          .check_usage = check_watch_usage,
          .run_here = run_watch};
}

}  // namespace ckptfs::cli
