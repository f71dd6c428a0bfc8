#include "fuse/notifier.h"

#include "fuse/request.h"

namespace ckptfs {
namespace {

thread_local bool serves_kernel = false;

}  // namespace

void Notifier::ignore_this_thread() {
  serves_kernel = true;
}

Notifier::Notifier(Tree& tree, fuse_session* session, KernelFiles& files)
    : session_(session),
      files_(files),
      thread_([this] { send_all(); }),
      subscription_(tree.changes().subscribe([this](std::span<const Change> changes) {
        if (serves_kernel) return;
        const Lock lock(mutex_);
        unsent_.insert(unsent_.end(), changes.begin(), changes.end());
        changed_.notify_all();
      })) {}

Notifier::~Notifier() {
  subscription_.reset();
  Lock lock(mutex_);
  is_stopping_ = true;
  changed_.notify_all();
  lock.unlock();
  thread_.join();
}

void Notifier::wait() {
  Lock lock(mutex_);
  for (const uint64_t goal = sent_ + unsent_.size(); sent_ < goal;) changed_.wait(lock);
}

void Notifier::send_all() {
  Lock lock(mutex_);
  while (!is_stopping_) {
    if (unsent_.empty()) {
      changed_.wait(lock);
      continue;
    }
    const Change change = unsent_.front();
    lock.unlock();
    send(change);
    lock.lock();
    unsent_.pop_front();
    ++sent_;
    changed_.notify_all();
  }
}

// A new name needs no notice of its own, since misses are never cached. Pages are not dropped from
// here, which could block on a read in flight and leave this process unkillable: the kernel drops
// them itself when it sees the new attributes, or at the next open.
void Notifier::send(const Change& change) {
  constexpr off_t kAttributesOnly = -1;
  if (change.kind == Change::Kind::name_removed) {
    fuse_lowlevel_notify_inval_entry(session_, change.directory, change.name.c_str(),
                                     change.name.size());
  }
  const bool is_known =
      fuse_lowlevel_notify_inval_inode(session_, change.ino, kAttributesOnly, 0) == 0;
  if (is_known && change.kind == Change::Kind::bytes) files_.distrust_pages(change.ino);
  if (change.directory != 0) {
    fuse_lowlevel_notify_inval_inode(session_, change.directory, kAttributesOnly, 0);
  }
}

}  // namespace ckptfs
