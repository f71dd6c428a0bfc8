#include "store/upkeep/rebase.h"

#include <algorithm>
#include <map>

#include "base/log.h"
#include "store/packs/block_writer.h"

namespace ckptfs {
namespace {

// What a block takes in the index and in its pack's table.
constexpr uint64_t kBookkeepingBytes = 100;
constexpr uint64_t kRoutineGainPercent = 12;
// Routinely, dead deltas that together are less than this part of one raw block are let be.
constexpr uint64_t kNegligibleDivisor = 32;

// A connected group of blocks that no file uses, and the blocks in use that hang from it.
struct DeadGroup {
  BlockRecord top;
  Chain anchor;  // of the block in use that `top` is a delta against, if any
  uint64_t dead_bytes = 0;
  std::vector<Chain> survivors;  // oldest first
  uint64_t survivor_bytes = 0;

  uint64_t bytes() const { return dead_bytes + survivor_bytes; }
};

DeadGroup dead_group(Db& db, const BlockRecord& top) {
  DeadGroup group{.top = top};
  if (top.base != 0) group.anchor = block_table::chain(db, top.base);
  std::set<BlockId> seen;
  for (std::vector<BlockRecord> waiting{top}; !waiting.empty();) {
    const BlockRecord dead = waiting.back();
    waiting.pop_back();
    group.dead_bytes += dead.stored + kBookkeepingBytes;
    for (const BlockRecord& child : block_table::dependents(db, dead.id)) {
      // Low-rank factors are in no file, yet are part of their dependents.
      const bool is_factors = child.base != dead.id && child.coding != codec::Coding::cast;
      if (is_factors || !seen.insert(child.id).second) continue;
      if (child.uses == 0) {
        waiting.push_back(child);
      } else {
        group.survivors.push_back(block_table::chain(db, child));
        group.survivor_bytes += child.stored;
      }
    }
  }
  std::ranges::sort(group.survivors, {}, [](const Chain& chain) { return chain.back().id; });
  return group;
}

class Rebaser {
 public:
  Rebaser(Core& core, BlockWriter& writer, bool thorough)
      : core_(core), writer_(writer), thorough_(thorough) {}

  bool is_promising(const DeadGroup& group) const {
    if (thorough_ || group.survivors.empty()) return !group.survivors.empty();
    // Without an anchor, a survivor must become a dense base much like the dead one.
    const bool needs_base = group.anchor.empty() && group.top.dtype == survivor_type(group);
    const uint64_t best_gain = group.bytes() - (needs_base ? group.top.stored : 0);
    return best_gain * 100 >= group.bytes() * kRoutineGainPercent &&
           group.dead_bytes >= group.top.size / kNegligibleDivisor;
  }

  // Chains the survivors to one another. Returns false, having changed nothing, if that gains
  // too little.
  bool rebase(const DeadGroup& group, const Heartbeat& heartbeat) {
    const uint64_t limit = group.bytes() * (100 - (thorough_ ? 0 : kRoutineGainPercent)) / 100;
    uint64_t bytes = 0;
    std::vector<BlockRecord> drafts;
    Chain previous = group.anchor;
    for (const Chain& old : group.survivors) {
      const BlockRecord& survivor = old.back();
      heartbeat(survivor.size);
      const Buffer block = core_.decoder.decode(old);
      if (!previous.empty() && previous.back().dtype != survivor.dtype) previous.clear();
      // What hangs from the survivor was budgeted for its old depth.
      previous.resize(std::min(previous.size(), old.size() - 1));
      const codec::BlockShape shape{.dtype = survivor.dtype};
      const CodedBlock coded = previous.empty()
                                   ? code_alone(shape, block.view())
                                   : code_after(core_.decoder, shape, block.view(), previous);
      bytes += coded.encoded.payload.size();
      if (bytes >= limit) return false;
      drafts.push_back(writer_.draft(survivor, coded));
      while (!previous.empty() && previous.back().id != coded.base) previous.pop_back();
      previous.push_back(drafts.back());
    }
    for (const BlockRecord& draft : drafts) writer_.adopt(draft);
    return true;
  }

 private:
  static DType survivor_type(const DeadGroup& group) { return group.survivors[0].back().dtype; }

  Core& core_;
  BlockWriter& writer_;
  const bool thorough_;
};

}  // namespace

void rebase_survivors(Core& core, bool thorough, FruitlessRebases& fruitless,
                      const Heartbeat& heartbeat, const std::function<void()>& after_commit) {
  const std::vector<BlockId> tops = block_table::unused_tops(*core.index.read());
  std::erase_if(*fruitless.lock(), [&](const auto& tried) {
    return thorough || !std::ranges::binary_search(tops, tried.first);
  });

  for (size_t next = 0; next < tops.size();) {
    {
      BlockWriter writer(core.folder, core.index, core.packs, core.pack_target());
      Rebaser rebaser(core, writer, thorough);
      next = writer.fill(core.workers, next, tops.size(), [&](size_t number) {
        try {
          const std::optional<BlockRecord> top =
              block_table::find(*core.index.read(), tops[number]);
          if (!top) return;
          const DeadGroup group = dead_group(*core.index.read(), *top);
          const std::pair attempt(top->id, group.bytes());
          if (fruitless.lock()->contains(attempt)) return;
          if (!rebaser.is_promising(group) || rebaser.rebase(group, heartbeat)) return;
          fruitless.lock()->insert(attempt);
        } catch (const Error& error) {
          if (!error.is_damage()) throw;
          log_error(fmt::format("not re-basing: {}", error.what()));
        }
      });
      writer.seal([](Db&) {});
    }
    after_commit();
  }
}

}  // namespace ckptfs
