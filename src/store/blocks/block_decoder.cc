#include "store/blocks/block_decoder.h"

#include "codec/cast.h"
#include "codec/sparse_run.h"

namespace ckptfs {

Buffer decode_links(std::span<const BlockRecord> links, Buffer block,
                    const std::function<Slice(const BlockRecord&)>& payload_of,
                    const DecodeBlock& decode_extra) {
  if (block.size() == 0) block = Buffer(links.front().size);
  codec::SparseRun run;
  for (const BlockRecord& link : links) {
    const Slice payload = payload_of(link);
    if (link.coding == codec::Coding::sparse_delta) {
      block.resize(link.size);
      run.decode(link.dtype, payload.bytes, block.span());
      continue;
    }
    run = {};
    const Buffer extra = link.extra != 0 ? decode_extra(link.extra) : Buffer();
    if (link.coding == codec::Coding::cast) {
      const Buffer wide = std::exchange(block, Buffer(link.size));
      codec::decode_cast(link.dtype, payload.bytes, wide.view(), extra.view(), block.span());
      continue;
    }
    // A base of another length is cut short or padded with zeros.
    block.resize(link.size);
    codec::decode(link.coding, link.dtype, payload.bytes, block.span(), extra.view());
  }
  const BlockRecord& last = links.back();
  if (block_hash(last.dtype, block.view()) != last.hash) {
    fail_damaged("block {} does not decode to the bytes that were stored", last.id);
  }
  return block;
}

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
