#include "fuse/kernel_files.h"

#include <algorithm>

namespace ckptfs {
namespace {

constexpr std::chrono::seconds kReleasePatience{2};
constexpr std::chrono::seconds kCopyBeginsWithin{1};

}  // namespace

KernelFiles::Entry& KernelFiles::add(Entry entry) {
  auto owned = std::make_unique<Entry>(std::move(entry));
  Entry& added = *owned;
  const Lock lock(mutex_);
  entries_.emplace(&added, std::move(owned));
  if (added.writes) ++writers_[added.ino];
  return added;
}

void KernelFiles::remove(Entry& entry) {
  entry.backing.reset();  // first, since the inode's next loan is of another file
  entry.handle.reset();   // may be slow, so outside the lock
  const Lock lock(mutex_);
  if (entry.writes) --writers_[entry.ino];
  if (release_due_.erase(&entry) != 0) released_.notify_all();
  entries_.erase(&entry);
  last_release_ = Clock::now();
}

void KernelFiles::remove_all() {
  const Lock lock(mutex_);
  release_due_.clear();
  emptying_.clear();
  entries_.clear();
}

bool KernelFiles::seems_to_copy(pid_t thread) {
  const Lock lock(mutex_);
  return std::ranges::any_of(
      entries_, [&, since = Clock::now() - kCopyBeginsWithin](const auto& one) {
        return one.first->opener == thread && !one.first->writes && one.first->opened_at >= since;
      });
}

std::chrono::steady_clock::time_point KernelFiles::last_in_use() {
  const Lock lock(mutex_);
  return entries_.empty() ? last_release_ : Clock::now();
}

bool KernelFiles::may_keep_pages(Ino ino) {
  const Lock lock(mutex_);
  const auto found = writers_.find(ino);
  if (found == writers_.end()) return true;
  if (found->second == 0) writers_.erase(found);
  return false;
}

void KernelFiles::distrust_pages(Ino ino) {
  const Lock lock(mutex_);
  writers_.try_emplace(ino, 0);
}

void KernelFiles::forget(Ino ino) {
  may_keep_pages(ino);
  note_emptied(ino);
}

void KernelFiles::note_emptying(Ino ino, std::shared_ptr<const FileView> old) {
  const Lock lock(mutex_);
  emptying_[ino] = std::move(old);
}

void KernelFiles::note_emptied(Ino ino) {
  const Lock lock(mutex_);
  emptying_.erase(ino);
}

std::shared_ptr<const FileView> KernelFiles::before_emptying(Ino ino) {
  const Lock lock(mutex_);
  const auto found = emptying_.find(ino);
  return found != emptying_.end() ? found->second : nullptr;
}

void KernelFiles::expect_release(const Entry& entry) {
  const Lock lock(mutex_);
  release_due_[&entry] = Clock::now() + kReleasePatience;
}

void KernelFiles::wait_for_releases() {
  Lock lock(mutex_);
  const auto awaited = release_due_;
  for (const auto& due : awaited) {
    while (release_due_.contains(due.first) && released_.wait_until(lock, due.second)) {
    }
  }
}

}  // namespace ckptfs
