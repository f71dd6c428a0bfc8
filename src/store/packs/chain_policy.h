#pragma once

// Decides what a block is coded against, so that its cost of decoding stays bounded however long
// the history is. Thread-safe.

#include <functional>

#include "store/packs/block_decoder.h"

namespace ckptfs {

struct CodedBlock {
  codec::Encoded encoded;
  BlockId base = 0;
  BlockId extra = 0;
  uint32_t span = 0;
};

// Throws EIO unless a new payload has decoded to the block that it was made from.
void require_same(ByteView decoded, ByteView block, codec::Coding coding);

// Each of these decodes its own result and compares it with `block` before it returns.

CodedBlock code_alone(const codec::BlockShape& shape, ByteView block);

// Codes against the last block of `predecessor`; against one of its ancestors when the chain is
// full; or alone when no delta pays. Throws a damage error if the chain cannot be read.
// `inspect` is shown each base that gets decoded.
CodedBlock code_after(BlockDecoder& decoder, const codec::BlockShape& shape, ByteView block,
                      ChainView predecessor, const std::function<void(ByteView)>& inspect = {});

}  // namespace ckptfs
