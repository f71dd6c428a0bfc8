#pragma once

#include <deque>

#include "remote/records/catalog.h"
#include "remote/remote.h"
#include "vfs/tree.h"

namespace ckptfs::remote {

// The number by which the store knows a connected remote, or will from now on.
uint64_t id_of(Store& store, Remote& remote);
// Notes that the store has met it. It does nothing in a store that is open read-only.
void remember(Tree& tree, const KnownRemote& remote);

// A remote's log together with the store's own changes that it lacks. Its folder is what every node
// will see once this one has pushed. Immutable.
struct Merged {
  // An operation that is not on the remote, or not in this revision. A file's has neither its flaw
  // nor its bytes yet.
  struct Unsent {
    Operation op;
    FeedEntry entry;
    const Operation* sent = nullptr;  // the remote's revision
    bool has_name = false;            // a put whose inode is still in this store's tree
  };

  Merged(Store& store, uint64_t remote_id, std::string remote_url,
         std::shared_ptr<const Catalog> log);
  Merged(const Merged&) = delete;
  Merged& operator=(const Merged&) = delete;

  bool is_unsent(uint64_t key) const { return unsent_keys.contains(key); }
  // Null unless the key is in the merged folder.
  const SharedFolder::Fate* fate_of(uint64_t key) const;

  const uint64_t remote;
  const std::string url;
  const std::shared_ptr<const Catalog> catalog;
  Time until = 0;             // it has the feed's entries up to this time
  Time revised_until = 0;     // and their revisions up to this one
  std::deque<Unsent> unsent;  // in order of time
  std::set<uint64_t> unsent_keys;
  std::optional<SharedFolder> folder;
};

// Sets the fields of a put that an inode decides.
void describe_inode(const IndexView& index, const Inode& inode, Operation& op);

}  // namespace ckptfs::remote
