#pragma once

#include "remote/read/block_finder.h"
#include "store/remote_files.h"
#include "vfs/tree.h"

namespace ckptfs::remote {

class Mirror;

// A store's way to its remotes. The store owns it. Thread-safe.
class Remotes final : public RemoteFiles {
 public:
  // For StoreOptions::make_remote_files.
  static std::unique_ptr<RemoteFiles> make(Store& store);
  // The tree must have been opened with that option.
  static Remotes& of(Tree& tree);

  explicit Remotes(Store& store);

  std::shared_ptr<const FileView> open(ByteView reference) override;
  Buffer fetch_block(const BlockRecord& block) override;
  void shrink_cache(uint64_t bytes) override { cache_.shrink(bytes); }

  void note_local_copy(ByteView reference, const Manifest& manifest) override;
  std::vector<std::string> past_names(const std::string& folder) override;
  std::vector<PastFile> past_files(const std::string& path) override;

  FetchCache& cache() { return cache_; }
  // The one that serves reads, reached as this process's environment says.
  Remote& remote_at(const std::string& url);
  // Runs one push at a time, so that versions of a file cannot overtake each other. `waiting` is
  // called until the others have ended, and may throw.
  void push_alone(const std::function<void()>& push, const std::function<void()>& waiting);
  // Runs `work` while nothing else brings a remote's names into the tree. It must make no request.
  void change_names_alone(const std::function<void()>& work);
  // The mount's, or null. It is set before commands run and cleared after they have ended.
  Mirror* mirror() { return *mirror_.lock(); }
  void set_mirror(Mirror* mirror) { *mirror_.lock() = mirror; }

 private:
  struct Connection {
    Connection(Store& store, const std::string& url, FetchCache& cache);

    Remote remote;
    RemoteReader reader;
    BlockFinder finder;
  };
  Connection& connection(const std::string& url);

  Store& store_;
  FetchCache cache_;
  std::atomic_flag is_pushing_;
  Mutex names_mutex_;  // guards the names that follow a remote
  Guarded<Mirror*> mirror_;
  Mutex mutex_;
  std::map<std::string, Connection> connections_ GUARDED_BY(mutex_);
};

// Has the store's `status` tell of the damage that reads of this remote meet.
void report_mending_to(Store& store, Remote& remote);

}  // namespace ckptfs::remote
