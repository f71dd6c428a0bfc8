#pragma once

// Chains of deltas, wherever their payloads lie. Thread-safe.

#include <functional>

#include "store/blocks/block.h"

namespace ckptfs {

// Budgets are in dense decodes of the same block. A dense base and three dense deltas fit.
inline constexpr double kChainBudget = 4.05;

using ChainView = std::span<const BlockRecord>;

// Whether a reader may be asked to decode this chain.
bool is_affordable(ChainView chain);

using DecodeBlock = std::function<Buffer(BlockId)>;

// Applies `links` in turn to `block`, which holds the base of the first or is empty if that has
// none. Throws a damage error unless the result has the last link's hash.
Buffer decode_links(std::span<const BlockRecord> links, Buffer block,
                    const std::function<Slice(const BlockRecord&)>& payload_of,
                    const DecodeBlock& decode_extra);

}  // namespace ckptfs
