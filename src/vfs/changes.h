#pragma once

#include <functional>
#include <list>
#include <memory>
#include <span>

#include "base/mutex.h"
#include "store/inode.h"

namespace ckptfs {

// Something that has happened to the tree. A rename is a removal and an addition.
struct Change {
  enum class Kind : uint8_t { name_added, name_removed, attributes, bytes };

  Kind kind = Kind::attributes;
  Ino ino = 0;
  Ino directory = 0;  // these two only for a name
  std::string name;
};

// Tells the kernel and the remote what changes in a tree. Thread-safe.
class ChangeFeed {
 public:
  // Called after the commit, on the thread that made the changes, one call at a time. It must be
  // quick, and must neither throw nor change the tree.
  using Listener = std::function<void(std::span<const Change>)>;
  // Its destruction ends the calls. It must not outlive the feed.
  using Subscription = std::shared_ptr<void>;

  [[nodiscard]] Subscription subscribe(Listener listener) {
    const auto listeners = listeners_.lock();
    const auto place = listeners->insert(listeners->end(), std::move(listener));
    return {nullptr, [this, place](void*) { listeners_.lock()->erase(place); }};
  }

  void announce(std::span<const Change> changes) {
    for (const auto listeners = listeners_.lock(); const Listener& listener : *listeners) {
      listener(changes);
    }
  }
  void announce(Change::Kind kind, Ino ino) { announce(std::array{Change{kind, ino}}); }

 private:
  Guarded<std::list<Listener>> listeners_;
};

}  // namespace ckptfs
