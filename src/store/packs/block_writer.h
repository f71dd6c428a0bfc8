#pragma once

#include <array>
#include <functional>
#include <future>

#include "base/thread_pool.h"
#include "store/packs/chain_policy.h"
#include "store/packs/pack.h"

namespace ckptfs {

// Adds blocks to the store, a pack at a time. publish() and the seals need all other calls
// finished; those may run on many threads. Only one writer may exist at a time, and nothing may
// delete blocks meanwhile. Destruction discards whatever was not sealed.
class BlockWriter {
 public:
  BlockWriter(const StoreFolder& folder, Index& index, PackReader& packs, uint64_t pack_target);
  ~BlockWriter();

  // Returns an equal block if the store has a sound one. Otherwise stores `bytes`: as `proposal`
  // codes and checks them, if it does; else as a delta after `predecessor`, where that is not 0, is
  // sound, and pays; else alone.
  using Proposal = std::function<std::optional<CodedBlock>()>;
  BlockId put(const codec::BlockShape& shape, ByteView bytes, BlockId predecessor,
              const Proposal& proposal = {});
  // Stores a block that only other blocks will name, as their `extra`, and publishes it at once so
  // that they can be read back. A proposal may call this.
  BlockId put_extra(DType dtype, ByteView bytes);
  // As put() codes without a proposal. It stores nothing.
  CodedBlock code(const codec::BlockShape& shape, ByteView bytes, BlockId predecessor);
  // Writes another coding of an existing block. The result can be decoded, but is not in use.
  BlockRecord draft(BlockRecord record, const CodedBlock& coded);
  // These give an existing block a drafted coding, or only a new place, from the next seal() on.
  void adopt(const BlockRecord& draft);
  void move(const BlockRecord& record);

  // Runs job(first), job(first + 1) and so on, on the pool, until `end` or until the pack is full.
  // Returns the first number that was not run.
  size_t fill(ThreadPool& pool, size_t first, size_t end, const std::function<void(size_t)>& job);

  // Lets later calls use the blocks so far as bases. `also` runs in the same transaction.
  void publish(const std::function<void(Db&)>& also);
  // Makes the pack durable, then commits it together with `also`.
  void seal(const std::function<void(Db&)>& also);
  // The same on another thread, which then calls `after`, while later blocks go to a new pack. A
  // failure is thrown by the next call of either.
  void seal_soon(std::function<void(Db&)> also, std::function<void()> after);
  // Whether the pack has reached its target size.
  bool is_full() const;

  // Forgets the blocks of packs that were never sealed, and removes files that no pack owns.
  static void discard_unsealed(const StoreFolder& folder, Index& index, PackReader& packs);

 private:
  // A pack that takes no more blocks.
  struct ClosedPack {
    std::unique_ptr<PackWriter> pack;  // may be null
    std::set<uint64_t> kept_offsets;
    std::vector<BlockRecord> replacements;
  };

  void abandon(const PackWriter& unfinished);
  ClosedPack close_pack();
  void seal_closed(ClosedPack& closed, const std::function<void(Db&)>& also);
  std::optional<BlockId> reuse(const codec::BlockShape& shape, ByteView bytes, uint64_t hash);
  PackWriter& pack();

  const StoreFolder& folder_;
  Index& index_;
  PackReader& packs_;
  const uint64_t pack_target_;
  BlockDecoder decoder_;
  std::atomic<BlockId> last_id_;
  // Equal blocks take turns, so that the second finds the first.
  std::array<Mutex, 1024> hash_mutexes_;

  std::future<void> sealing_;

  mutable Mutex mutex_;
  std::unique_ptr<PackWriter> pack_ GUARDED_BY(mutex_);
  bool has_unsealed_ GUARDED_BY(mutex_) = false;
  // Since the last seal, by hash.
  std::unordered_map<uint64_t, BlockRecord> added_ GUARDED_BY(mutex_);
  std::set<uint64_t> kept_offsets_ GUARDED_BY(mutex_);
  std::vector<BlockRecord> unpublished_ GUARDED_BY(mutex_);
  std::vector<BlockRecord> replacements_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs
