#pragma once

#include <algorithm>
#include <list>
#include <memory>

#include "base/mutex.h"

namespace ckptfs {

// Remembers a handful of costly values. Thread-safe. Threads that want the same value share one
// computation, and hold up nobody else.
template <typename Key, typename Value>
class RecentValues {
 public:
  explicit RecentValues(size_t capacity) : capacity_(capacity) {}

  template <typename Make>
  std::shared_ptr<const Value> get(const Key& key, Make make) {
    const std::shared_ptr<Slot> slot = slot_for(key);
    const Lock lock(slot->mutex);
    if (!slot->value) slot->value = std::make_shared<const Value>(make());
    return slot->value;
  }

 private:
  struct Slot {
    Mutex mutex;
    std::shared_ptr<const Value> value GUARDED_BY(mutex);
  };
  using Entry = std::pair<Key, std::shared_ptr<Slot>>;

  std::shared_ptr<Slot> slot_for(const Key& key) {
    const Lock lock(mutex_);
    const auto found = std::ranges::find(entries_, key, &Entry::first);
    if (found != entries_.end()) {
      entries_.splice(entries_.begin(), entries_, found);
    } else {
      entries_.emplace_front(key, std::make_shared<Slot>());
      if (entries_.size() > capacity_) entries_.pop_back();
    }
    return entries_.front().second;
  }

  const size_t capacity_;
  Mutex mutex_;
  std::list<Entry> entries_ GUARDED_BY(mutex_);  // the last used comes first
};

}  // namespace ckptfs
