#include "store/packs/chain_policy.h"

#include <algorithm>

namespace ckptfs {
namespace {

// A delta against the dense base that is nearly as large as a new base only wastes a hop.
constexpr double kNewBaseShare = 0.92;

// A load from a bucket or a cloud disk pays for every byte of a chain. So a delta has to save a
// byte for every so many that its base adds to a load.
constexpr double kReadBytesPerSavedByte = 11;

double least_saving_after(ChainView chain) {
  double bytes = 0;
  for (const BlockRecord& link : chain) bytes += link.stored;
  return bytes / kReadBytesPerSavedByte;
}

// The last hop foretells the next, and the root what the block would take alone.
bool is_hopeless(ChainView chain) {
  const BlockRecord& last = chain.back();
  return last.coding == codec::Coding::dense_delta && last.span == 1 &&
         last.size == chain.front().size &&
         last.stored + least_saving_after(chain) / 2 > chain.front().stored;
}

void require_round_trip(const codec::Encoded& encoded, DType dtype, Buffer base, ByteView block) {
  codec::decode(encoded.coding, dtype, encoded.payload, base.span());
  require_same(base.view(), block, encoded.coding);
}

bool has_room(ChainView chain, const BlockRecord& hop, size_t count) {
  Chain longer(chain.begin(), chain.end());
  longer.insert(longer.end(), count, hop);
  return is_affordable(longer);
}

// Hops merge like the digits of a counter: a run of short ones becomes one long one. Most saves
// so stay one step from their base, and a save that reaches far back makes room for many more.
// Returns the shorter chain, and adds the saves skipped to `span`.
ChainView reach_back(ChainView chain, const BlockRecord& usual_hop, uint32_t& span) {
  do {
    span += chain.back().span;
    chain = chain.first(chain.size() - 1);
  } while (chain.size() > 1 && (2 * chain.back().span <= span || !has_room(chain, usual_hop, 2)));
  return chain;
}

}  // namespace

void require_same(ByteView decoded, ByteView block, codec::Coding coding) {
  if (!same_bytes(decoded, block)) {
    fail(EIO, "a {} block did not decode to what was encoded; check this machine's memory",
         codec::name_of(coding));
  }
}

CodedBlock code_alone(const codec::BlockShape& shape, ByteView block) {
  CodedBlock coded{.encoded = codec::encode_alone(shape, block)};
  require_round_trip(coded.encoded, shape.dtype, Buffer(block.size()), block);
  return coded;
}

CodedBlock code_after(BlockDecoder& decoder, const codec::BlockShape& shape, ByteView block,
                      ChainView predecessor, const std::function<void(ByteView)>& inspect) {
  if (predecessor.back().coding == codec::Coding::cast) return code_alone(shape, block);
  ChainView chain = predecessor;
  uint32_t span = 1;
  // The last hop foretells the next, which saves encoding a delta that cannot be kept.
  BlockRecord usual_hop = chain.back();
  if (usual_hop.span == 1 && !has_room(chain, usual_hop, 1)) {
    chain = reach_back(chain, usual_hop, span);
  }
  if (span == 1 && is_hopeless(chain)) return code_alone(shape, block);
  while (true) {
    Buffer base = decoder.decode(chain);
    base.resize(block.size());
    if (inspect) inspect(base.view());
    std::optional<codec::Encoded> delta =
        codec::encode_delta(shape, block, base.view(), least_saving_after(chain));
    if (!delta) return code_alone(shape, block);

    const BlockRecord hop{.dtype = shape.dtype,
                          .size = static_cast<uint32_t>(block.size()),
                          .coding = delta->coding,
                          .cost = delta->cost};
    if (span == 1) usual_hop = hop;
    if (!has_room(chain, hop, 1)) {
      chain = reach_back(chain, usual_hop, span);
      continue;
    }
    if (span > 1 && chain.size() == 1) {
      // Behind a dense hop, a sparse series would have to reach back ever more often.
      const bool turned_dense = hop.coding != usual_hop.coding && span > 2 * kChainBudget;
      const auto alone = static_cast<double>(codec::estimate_alone(shape, block));
      const double share = turned_dense ? kNewBaseShare / 2 : kNewBaseShare;
      if (static_cast<double>(delta->payload.size()) > share * alone) {
        return code_alone(shape, block);
      }
    }
    require_round_trip(*delta, shape.dtype, std::move(base), block);
    return {.encoded = std::move(*delta), .base = chain.back().id, .span = span};
  }
}

}  // namespace ckptfs
