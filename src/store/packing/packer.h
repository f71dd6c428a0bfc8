#pragma once

#include <map>
#include <set>

#include "store/core/core.h"
#include "store/store.h"

namespace ckptfs {

class PackBatch;

// Turns closed staging files into blocks. A file that cannot be packed stays staged and readable,
// is noted in failures(), and is left alone for a while: if it lacked room, until there is more.
// pack() needs the block lock; the other calls are thread-safe.
class Packer {
 public:
  explicit Packer(Core& core) : core_(core) {}

  // Copies to staging what these files show of remote ones. `admit` hears of each piece first.
  void fetch(const std::vector<ContentId>& staged, const Heartbeat& admit);
  // Packs those that are closed now and need no fetch, in the order given. `should_stop` is asked
  // after each file.
  void pack(const std::vector<ContentId>& staged, const Heartbeat& heartbeat,
            const std::function<bool()>& should_stop = {});
  // Contents that no inode has are left for collection, except these while the result lives.
  [[nodiscard]] std::shared_ptr<void> insist_on(const std::vector<ContentId>& contents);
  // Why those that are still staged could not be packed.
  std::vector<Error> failures(std::vector<ContentId> staged);
  // Has the next calls try these files again.
  void forget_failures(const std::vector<ContentId>& staged);
  // The same for the files that pack() had no room for.
  void forget_lack_of_room();
  Store::BasePreference prefer_base(Ino target, Ino base);

 private:
  struct Failure {
    Error error;
    Time failed_at;
    uint64_t room_to_retry;  // if it failed for lack of room
    bool is_of_fetch;
  };
  using Preferences = std::vector<Store::BasePreference::weak_type>;

  // Null if the content has gone, is in use, or is resting after a failure.
  std::shared_ptr<Content> open_if_ready(ContentId id);
  // Packs the files near `content` that are casts of one another, masters first. `current` is kept
  // at the file that is being worked on.
  void pack_casts(PackBatch& batch, const std::shared_ptr<Content>& content,
                  std::set<ContentId>& searched, ContentId& current, const Heartbeat& heartbeat);
  std::vector<ContentId> preferred_bases(ContentId content);
  bool is_due(const Failure& failure) const;
  bool is_resting(ContentId content);
  void note_failure(ContentId content, const Error& error, std::optional<uint64_t> wasted_bytes);

  Core& core_;
  Guarded<Preferences> preferences_;
  Guarded<std::multiset<ContentId>> insisted_;
  Guarded<std::map<ContentId, Failure>> failures_;
};

}  // namespace ckptfs
