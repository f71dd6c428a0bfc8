#include "store/health/mender.h"

#include <algorithm>

#include "base/log.h"
#include "store/packs/block_writer.h"

namespace ckptfs {
namespace {

// Each takes up to 2 MiB of memory until it is written.
constexpr size_t kBlocksRecoveredAtOnce = 64;

// After its old base if that is sound, so that the chain keeps its shape and its size.
CodedBlock code_again(Core& core, const BlockRecord& record, ByteView bytes) {
  const codec::BlockShape shape{.dtype = record.dtype};
  std::optional<CodedBlock> coded;
  damage_met_by([&] {
    if (record.base == 0) return;
    const Chain before = block_table::chain(*core.index.read(), record.base);
    if (before.back().dtype == record.dtype) coded = code_after(core.decoder, shape, bytes, before);
  });
  return coded ? std::move(*coded) : code_alone(shape, bytes);
}

}  // namespace

std::vector<PackId> Mender::damaged_packs() {
  std::set<PackId> packs = core_.packs.troubled();
  for (const PackId id : packs_missing_from(core_, core_.folder.packs())) packs.insert(id);
  return {packs.begin(), packs.end()};
}

bool Mender::mend(PackId pack, const FetchBlock& fetch, const Heartbeat& heartbeat,
                  std::vector<std::string>& repairs) {
  const std::string path = core_.folder.pack(pack);
  const auto note = [&](const std::string& text) {
    core_.repairs.add(text);
    repairs.push_back(text);
  };
  const auto is_in_use = [&] { return pack_table::is_sealed(*core_.index.read(), pack); };
  if (!core_.os().exists(path)) {
    const BlockLock::Hold hold(lock_);
    if (is_in_use() && core_.packs.rescue(pack)) note("put back the deleted " + path);
  }
  PackCheck check = check_pack(core_.folder, pack);
  core_.packs.close(pack);
  if (check.needs_nothing()) return true;
  {
    const BlockLock::Hold hold(lock_);
    if (!is_in_use()) return true;
    if (check.problem && check.mending && check.mending->finds_damage()) {
      const Mending mending = std::move(*check.mending);
      // If the disk refuses that too, the blocks are moved below.
      const bool is_written = !damage_met_by([&] { write_back(core_.folder, pack, mending); });
      check = check_pack(core_.folder, pack);
      if (is_written && !check.problem) note(describe_mending(path, mending));
    }
    if (!check.problem && check.parity != PackCheck::Parity::whole) {
      write_pack_parity(core_.folder, pack, *core_.os().open(path, Os::Open::read));
      if (check.parity == PackCheck::Parity::damaged)
        note(fmt::format("wrote the parity of {} anew", path));
    }
    if (!check.problem) return true;
  }
  const size_t fetched = recover(lost_blocks(pack), fetch, heartbeat);
  if (fetched > 0) {
    note(fmt::format("replaced {} lost block{} of {} from a remote", fetched,
                     fetched == 1 ? "" : "s", path));
  }
  if (!retire(pack, heartbeat)) return false;
  if (fetched == 0) note(fmt::format("moved the blocks out of {}", path));
  return true;
}

std::vector<BlockId> Mender::lost_blocks(PackId pack) {
  std::vector<BlockId> lost;
  const std::vector<BlockRecord> records = block_table::in_pack(*core_.index.read(), pack);
  for (const BlockRecord& record : records) {
    if (damage_met_by([&] { core_.packs.payload(record); })) lost.push_back(record.id);
  }
  return lost;
}

// A remote may lack a block and yet have those that depend on it, as with the base of a tag that
// was never pushed. Then those are stored anew, which leaves the lost one unneeded.
size_t Mender::recover(std::vector<BlockId> lost, const FetchBlock& fetch,
                       const Heartbeat& heartbeat) {
  const Healer healer(core_.index, core_.packs, fetch);
  std::set<BlockId> seen(lost.begin(), lost.end());
  size_t recovered = 0;
  for (size_t next = 0; next < lost.size();) {
    Recovered blocks(std::min(kBlocksRecoveredAtOnce, lost.size() - next));
    core_.workers.for_each(blocks.size(), [&](size_t i) {
      const BlockId id = blocks[i].first = lost[next + i];
      damage_met_by([&] { blocks[i].second = healer.decode(id); });
      heartbeat(blocks[i].second.size());
    });
    next += blocks.size();
    for (const auto& [id, bytes] : blocks) {
      if (bytes.size() > 0) continue;
      for (const BlockRecord& dependent : block_table::dependents(*core_.index.read(), id)) {
        if (seen.insert(dependent.id).second) lost.push_back(dependent.id);
      }
    }
    std::erase_if(blocks, [](const auto& block) { return block.second.size() == 0; });
    if (!blocks.empty()) store_anew(blocks);
    recovered += blocks.size();
  }
  return recovered;
}

void Mender::store_anew(const Recovered& blocks) {
  const BlockLock::Hold hold(lock_);
  BlockWriter writer(core_.folder, core_.index, core_.packs, core_.pack_target());
  core_.workers.for_each(blocks.size(), [&](size_t i) {
    const auto& [id, bytes] = blocks[i];
    const std::optional<BlockRecord> record = block_table::find(*core_.index.read(), id);
    if (record) writer.adopt(writer.draft(*record, code_again(core_, *record, bytes.view())));
  });
  writer.seal([](Db&) {});
}

// Moves the sound blocks to a new pack and removes this one, unless a lost block is still needed.
bool Mender::retire(PackId pack, const Heartbeat& heartbeat) {
  const BlockLock::Hold hold(lock_);
  collector_.collect(Collector::Effort::quick, heartbeat);
  if (!lost_blocks(pack).empty()) return false;
  core_.index.write([&](Db& db) { pack_table::condemn(db, pack); });
  collector_.collect(Collector::Effort::quick, heartbeat);
  return !pack_table::is_sealed(*core_.index.read(), pack);
}

}  // namespace ckptfs
