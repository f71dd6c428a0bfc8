#include "store/packs/block_decoder.h"

namespace ckptfs {

Buffer BlockDecoder::decode(BlockId id) {
  return decode_nested(id, 0);
}

Buffer BlockDecoder::decode(std::span<const BlockRecord> chain) {
  return decode_nested(chain, 0);
}

Buffer BlockDecoder::decode_nested(BlockId id, int depth) {
  Chain chain = block_table::chain(*index_.read(), id);
  while (true) {
    try {
      return decode_nested(chain, depth);
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
      // Collection may have moved a link and removed its old pack.
      Chain now = block_table::chain(*index_.read(), id);
      if (now == chain) throw;
      chain = std::move(now);
    }
  }
}

Buffer BlockDecoder::decode_nested(std::span<const BlockRecord> chain, int depth) {
  // A cast's extra block may be a low-rank delta, whose own has no base.
  constexpr int kDeepestExtra = 2;
  if (depth > kDeepestExtra) fail_damaged("block {} depends on itself", chain.back().id);
  return decode_links(
      chain, {}, [&](const BlockRecord& link) { return slice_of(packs_.payload(link)); },
      [&](BlockId extra) { return decode_nested(extra, depth + 1); });
}

}  // namespace ckptfs
