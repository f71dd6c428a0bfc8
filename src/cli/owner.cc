#include "cli/owner.h"

#include <sys/resource.h>

#include "base/error.h"
#include "base/log.h"
#include "fuse/change_notice.h"

namespace ckptfs::cli {
namespace {

StoreOptions with_remotes(StoreOptions options) {
  options.make_remote_files = remote::Remotes::make;
  return options;
}

}  // namespace

Owner::Owner(const std::string& store, const StoreOptions& options)
    : store_(store), tree_(store, with_remotes(options)) {}

Owner::~Owner() {
  if (mirror_) mirror_->stop();
  if (guests_) watchers_ = guests_->close(Guests::Running::cancel);
}

void Owner::mirror(const std::string& url, bool pushes, std::optional<uint64_t> cache_bytes) {
  if (cache_bytes) remote::Remotes::of(tree_).cache().set_disk_limit(*cache_bytes);
  mirror_.emplace(tree_, url, pushes);
}

void Owner::mount(const MountOptions& options, std::function<void()> on_end) {
  session_.emplace(tree_, options, std::move(on_end));
  if (!mirror_) return;
  mirror_->start([this](const std::vector<std::string>& paths) {
    return std::make_shared<ChangeNotice>(*session_, tree_, paths);
  });
}

void Owner::admit_guests() {
  try {
    guests_.emplace(store_, std::bind_front(&Owner::run, this));
  } catch (const Error& error) {
    log_error(fmt::format("{}; other commands cannot use the store meanwhile", error.what()));
  }
}

void Owner::see_guests_out() {
  if (guests_) watchers_ = guests_->close(Guests::Running::finish);
  guests_.reset();
}

Exit Owner::run(const Command& command, const Arguments& arguments, Output& output) {
  std::optional<ChangeNotice> notice;
  if (session_) {
    session_->wait_for_closes();
    std::vector<std::string> changed = command.values_of(Kind::changed_tree_path, arguments);
    for (const std::string& path : command.values_of(Kind::output_anywhere, arguments)) {
      if (!path.starts_with('/')) changed.push_back(path);
    }
    notice.emplace(*session_, tree_, std::move(changed));
  }
  return command.run_on_tree(tree_, arguments, output);
}

void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace ckptfs::cli
