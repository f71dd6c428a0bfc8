#pragma once

#include "remote/remote_reader.h"
#include "vfs/tree.h"

namespace ckptfs::remote {

class Mirror;

// What a store keeps of a file that is only on a remote. It holds no secret.
struct Reference {
  std::string url;
  Digest file;
  Digest version;
  uint64_t size = 0;

  Bytes serialize() const;
  static Reference parse(ByteView bytes);
  // Nothing unless the content is remote.
  static std::optional<Reference> of(Db& db, ContentId content);
};

// A store's way to its remotes. The store owns it. Thread-safe.
class Remotes final : public RemoteFiles {
 public:
  // For StoreOptions::make_remote_files.
  static std::unique_ptr<RemoteFiles> make(Core& core);
  // The tree must have been opened with that option.
  static Remotes& of(Tree& tree);

  explicit Remotes(Core& core);

  std::shared_ptr<const FileView> open(ByteView reference) override;
  FetchCache& cache() { return cache_; }
  // The one that serves reads, reached as this process's environment says.
  Remote& remote_at(const std::string& url);
  // Held for the length of a push, so that versions of a file cannot overtake each other.
  std::mutex& push_turn() { return push_turn_; }
  // Held while a catalog and the ledger must match. It is taken after push_turn().
  std::mutex& names_turn() { return names_turn_; }

  // The mount's, if it has one. It is set before commands run and cleared after they have ended.
  std::atomic<Mirror*> mirror = nullptr;

 private:
  struct Connection {
    Connection(Core& core, const std::string& url, FetchCache& cache);

    Remote remote;
    RemoteReader reader;
  };
  Connection& connection(const std::string& url);

  Core& core_;
  FetchCache cache_;
  std::mutex push_turn_;
  std::mutex names_turn_;
  std::mutex mutex_;
  std::map<std::string, Connection> connections_;
};

}  // namespace ckptfs::remote
