#include "store/blocks/block_cache.h"

#include <algorithm>

namespace ckptfs {
namespace {

constexpr uint64_t kSpentBytes = 8 * kMiB;
constexpr uint64_t kReachPerThread = 4 * kMiB;
// Charged for each entry, so that tiny blocks cannot outgrow the limit.
constexpr uint64_t kEntryOverhead = 512;

}  // namespace

BlockCache::BlockCache(DecodeBlock decode, uint64_t capacity, unsigned threads)
    : decode_(std::move(decode)),
      capacity_(capacity),
      reach_(std::min(capacity / 4, threads * kReachPerThread)),
      pool_(std::in_place, threads, ThreadPool::Priority::normal) {}

BlockCache::Block BlockCache::get(BlockId id, size_t taken) {
  EntryPtr entry;
  {
    const Lock lock(mutex_);
    EntryPtr& slot = entries_[id];
    if (!slot) slot = std::make_shared<Entry>();
    entry = slot;
    entry->taken += taken;
    if (entry->queue != nullptr) place(id, *entry);
  }
  // Decoding here beats waiting for a prefetch that has not started.
  fill(id, *entry);
  return entry->future.get();
}

void BlockCache::prefetch(BlockId id) {
  EntryPtr entry;
  {
    const Lock lock(mutex_);
    EntryPtr& slot = entries_[id];
    if (slot) return;
    entry = slot = std::make_shared<Entry>();
  }
  if (pool_) pool_->post([this, id, entry] { fill(id, *entry); });
}

void BlockCache::fill(BlockId id, Entry& entry) {
  if (entry.started.test_and_set()) return;
  try {
    const Block block = std::make_shared<const Buffer>(decode_(id));
    ++blocks_decoded_;
    {
      const Lock lock(mutex_);
      unreadable_.erase(id);
      entry.size = block->size();
      place(id, entry);
    }
    entry.promise.set_value(block);
  } catch (...) {
    {
      const Lock lock(mutex_);
      entries_.erase(id);
      unreadable_.insert(id);
    }
    entry.promise.set_exception(std::current_exception());
  }
}

std::set<BlockId> BlockCache::unreadable_blocks() {
  const Lock lock(mutex_);
  return unreadable_;
}

void BlockCache::place(BlockId id, Entry& entry) {
  // Buffers come in powers of two.
  const uint64_t charge = std::bit_ceil(entry.size) + kEntryOverhead;
  if (entry.queue != nullptr) {
    entry.queue->ids.erase(entry.position);
    entry.queue->bytes -= charge;
  }
  // A block that is asked for yet again is evidently not held by the kernel.
  entry.queue = entry.taken >= entry.size && entry.taken < 2 * entry.size ? &spent_ : &wanted_;
  entry.position = entry.queue->ids.insert(entry.queue->ids.end(), id);
  entry.queue->bytes += charge;
  evict(spent_, std::min(kSpentBytes, capacity_ / 4));
  evict(wanted_, capacity_ - spent_.bytes);
}

void BlockCache::evict(Queue& queue, uint64_t limit) {
  while (queue.bytes > limit) {
    const auto oldest = entries_.find(queue.ids.front());
    queue.ids.pop_front();
    queue.bytes -= std::bit_ceil(oldest->second->size) + kEntryOverhead;
    entries_.erase(oldest);
  }
}

}  // namespace ckptfs
