#include "daemon/owner.h"

#include <sys/resource.h>

#include "base/error.h"
#include "base/log.h"

#include "remote/remotes.h"
#include "views/hidden_directories.h"

namespace ckptfs::daemon {
namespace {

// A store keeps a descriptor for every pack and staged file in use.
void raise_open_file_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

// Readies this process, and the options, for opening a store.
StoreOptions prepare_to_open(StoreOptions options) {
  raise_open_file_limit();
  options.make_remote_files = remote::Remotes::make;
  return options;
}

}  // namespace

Owner::Owner(const std::string& store, const StoreOptions& options)
    : store_(store), tree_(store, prepare_to_open(options), open_hidden_directory) {}

Owner::~Owner() {
  if (mirror_) mirror_->stop();
  if (server_) watchers_ = server_->close(Server::Running::cancel);
}

remote::Mirror& Owner::mirror(const std::string& url, bool pushes,
                              std::optional<uint64_t> cache_bytes) {
  if (cache_bytes) remote::Remotes::of(tree_).cache().set_disk_limit(*cache_bytes);
  return mirror_.emplace(tree_, url, pushes);
}

void Owner::mount(const MountOptions& options, std::function<void()> on_end) {
  if (!options.read_only) attempts_.emplace(tree_);
  if (attempts_ && mirror_ && mirror_->pushes()) attempts_->note_recent_tags();
  session_.emplace(tree_, options, std::move(on_end));
  start_background_work();
}

void Owner::start_background_work() {
  is_lasting_ = true;
  if (!tree_.store().options().read_only) keeper_.start();
  if (mirror_)
    mirror_->start([this] {
      if (attempts_) attempts_->mark_now();
    });
}

void Owner::follow_remote(std::chrono::seconds patience) {
  const auto listing = std::async(std::launch::async, [this] { mirror_->follow(); }).share();
  {
    const auto listings = listings_.lock();
    std::erase_if(*listings, [](const auto& one) {
      return one.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    listings->push_back(listing);
  }
  if (listing.wait_for(patience) != std::future_status::ready)
    fail(ETIMEDOUT, "{} did not answer within {} seconds", mirror_->url(), patience.count());
  listing.get();
}

void Owner::serve(const Handler& handler) {
  try {
    server_.emplace(store_, std::bind_front(handler, std::ref(*this)));
  } catch (const Error& error) {
    log_error(fmt::format("{}; other commands cannot use the store meanwhile", error.what()));
  }
}

void Owner::drain() {
  if (server_) watchers_ = server_->close(Server::Running::finish);
  server_.reset();
}

int Owner::run(const std::function<int(Tree&)>& work) {
  if (!session_) return work(tree_);
  session_->wait_for_closes();
  if (attempts_) attempts_->mark_now();
  // Work that fails may have changed names too.
  const std::shared_ptr<void> running(nullptr, [&](void*) { session_->wait_for_notices(); });
  return work(tree_);
}

}  // namespace ckptfs::daemon
