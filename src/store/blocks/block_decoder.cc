#include "store/blocks/block_decoder.h"

namespace ckptfs {

Buffer BlockDecoder::decode(BlockId id) {
  Chain chain = block_table::chain(*index_.read(), id);
  while (true) {
    try {
      return decode(chain);
    } catch (const Error& error) {
      if (!error.is_damage()) throw;
      // Collection may have moved a link and removed its old pack.
      Chain now = block_table::chain(*index_.read(), id);
      if (now == chain) throw;
      chain = std::move(now);
    }
  }
}

Buffer BlockDecoder::decode(std::span<const BlockRecord> chain) {
  Buffer block(chain.front().size);
  for (const BlockRecord& link : chain) {
    // A base of another length is cut short or padded with zeros.
    block.resize(link.size);
    codec::decode(link.coding, link.dtype, packs_.payload(link).view(), block.span());
  }
  const BlockRecord& last = chain.back();
  if (block_hash(last.dtype, block.view()) != last.hash) {
    fail_damaged("block {} does not decode to the bytes that were stored", last.id);
  }
  return block;
}

}  // namespace ckptfs
