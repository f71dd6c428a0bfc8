#pragma once

#include <memory>
#include <optional>

#include <chrono>
#include <future>

#include "checkpoint/attempts.h"
#include "daemon/server.h"
#include "fuse/session.h"
#include "ops/thinning/keeper.h"
#include "remote/sync/mirror.h"

namespace ckptfs::daemon {

// Makes this process the owner of a store: it holds the tree, mounts it if asked, and runs the
// commands of other processes. Not thread-safe. Destruction cancels those commands, unmounts, and
// frees the store, in that order.
class Owner {
 public:
  // As Server::Handler.
  using Handler = std::function<int(Owner& owner, ByteView request, Output& output)>;

  // Throws EBUSY when another process owns the store.
  Owner(const std::string& store, const StoreOptions& options);
  Owner(const Owner&) = delete;
  Owner& operator=(const Owner&) = delete;
  ~Owner();

  // Shows a remote's tags, and later keeps in step with it. Call it before the next two.
  remote::Mirror& mirror(const std::string& url, bool pushes, std::optional<uint64_t> cache_bytes);
  // Call it before serve().
  void mount(const MountOptions& options, std::function<void()> on_end);
  // Keeps weights, and keeps in step with the remote, as a mount does. Call it before serve().
  void start_background_work();
  // Call it after mount().
  Session& session() { return *session_; }
  // Starts to take requests from other processes. Where no socket can be made, as on a read-only
  // disk, it logs that and carries on.
  void serve(const Handler& handler);
  // Takes no more requests, and waits for those that have begun.
  void drain();

  // Runs `work` once the tree has heard of every close() that has returned. It returns once the
  // kernel has heard of what changed. Thread-safe.
  int run(const std::function<int(Tree&)>& work);

  // These four are for that work, and thread-safe.
  // Whether it stays after the command that is running, as a mount does.
  bool is_lasting() const { return is_lasting_; }
  ops::WeightKeeper& keeper() { return keeper_; }
  // Null unless the tree is mounted and can be changed.
  checkpoint::Attempts* attempts() { return attempts_ ? &*attempts_ : nullptr; }
  // Mirror::follow(), but it throws ETIMEDOUT after `patience`, and the listing goes on.
  void follow_remote(std::chrono::seconds patience);

 private:
  std::string store_;
  bool is_lasting_ = false;
  std::vector<Channel> watchers_;  // they learn from its destruction that the store is free
  Tree tree_;
  ops::WeightKeeper keeper_{tree_};
  std::optional<checkpoint::Attempts> attempts_;
  std::optional<Session> session_;
  std::optional<remote::Mirror> mirror_;
  Guarded<std::vector<std::shared_future<void>>> listings_;  // that may still be running
  std::optional<Server> server_;
};

}  // namespace ckptfs::daemon
