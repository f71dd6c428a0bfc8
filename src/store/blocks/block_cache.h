#pragma once

#include <atomic>
#include <future>
#include <list>
#include <set>
#include <unordered_map>

#include "base/thread_pool.h"
#include "store/blocks/chain.h"

namespace ckptfs {

// Decoded blocks for readers, within a byte limit. A block that several threads want is decoded
// once. Thread-safe.
class BlockCache {
 public:
  using Block = std::shared_ptr<const Buffer>;

  BlockCache(DecodeBlock decode, uint64_t capacity, unsigned threads);

  // `taken` is how much of the block the caller hands on. Once all of it has been, the kernel holds
  // a copy, so the block makes way early and its memory is reused while it is still warm.
  Block get(BlockId id, size_t taken);
  // Starts decoding on the pool. Errors are left for get() to meet.
  void prefetch(BlockId id);

  // Ends prefetching for good, and waits for what is under way. No call may run beside it.
  void stop_prefetching() { pool_.reset(); }

  // How far ahead of a reader it is worth decoding.
  uint64_t reach() const { return reach_; }
  uint64_t blocks_decoded() const { return blocks_decoded_; }
  // The blocks that could not be decoded the last time that they were wanted.
  std::set<BlockId> unreadable_blocks();

 private:
  struct Queue {
    std::list<BlockId> ids;  // least recently used first
    uint64_t bytes = 0;
  };
  struct Entry {
    std::promise<Block> promise;
    std::shared_future<Block> future = promise.get_future();
    std::atomic_flag started;
    // Guarded by the cache's mutex.
    size_t taken = 0;
    size_t size = 0;
    Queue* queue = nullptr;
    std::list<BlockId>::iterator position;
  };
  using EntryPtr = std::shared_ptr<Entry>;

  void fill(BlockId id, Entry& entry);
  void place(BlockId id, Entry& entry) REQUIRES(mutex_);
  void evict(Queue& queue, uint64_t limit) REQUIRES(mutex_);

  const DecodeBlock decode_;
  const uint64_t capacity_;
  const uint64_t reach_;
  std::atomic<uint64_t> blocks_decoded_ = 0;

  Mutex mutex_;  // held only for bookkeeping
  std::unordered_map<BlockId, EntryPtr> entries_ GUARDED_BY(mutex_);
  std::set<BlockId> unreadable_ GUARDED_BY(mutex_);
  Queue wanted_ GUARDED_BY(mutex_);
  Queue spent_ GUARDED_BY(mutex_);

  std::optional<ThreadPool> pool_;  // last, so that its tasks end before the rest goes
};

}  // namespace ckptfs
