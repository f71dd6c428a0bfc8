#include "store/health/healer.h"

namespace ckptfs {

Buffer Healer::decode_nested(BlockId id, int depth) const {
  // Far above any chain that the packer makes; it stops a cycle in a damaged store.
  constexpr int kDeepestHealing = 128;
  try {
    return BlockDecoder(index_, packs_).decode(id);
  } catch (const Error& error) {
    if (!error.is_unreadable() || depth > kDeepestHealing) throw;
    const BlockRecord record = block_table::get(*index_.read(), id);
    Buffer block = decode_over_healed_base(record, depth);
    if (block.size() == 0) block = fetch_(record);
    if (block.size() != record.size || block_hash(record.dtype, block.view()) != record.hash) throw;
    return block;
  }
}

// Empty unless the block's own payload is sound, and what it needs can be had.
Buffer Healer::decode_over_healed_base(const BlockRecord& record, int depth) const {
  try {
    Slice payload = slice_of(packs_.payload(record));
    const auto heal = [&](BlockId needed) { return decode_nested(needed, depth + 1); };
    return decode_links(
        {&record, 1}, record.base != 0 ? heal(record.base) : Buffer(),
        [&](const BlockRecord&) { return payload; }, heal);
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return {};
  }
}

}  // namespace ckptfs
