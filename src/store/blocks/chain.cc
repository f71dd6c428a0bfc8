#include "store/blocks/chain.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "codec/cast.h"
#include "codec/sparse_run.h"

namespace ckptfs {
namespace {

// Sparse series load nearly as fast as their base, so their hops share a smaller budget.
constexpr double kSparseBudget = 1.5;
// Reaching back stores all the skipped changes again, which would double the size of a series whose
// sparse hops are slow. So a short run of them may cost more.
constexpr size_t kShortRunHops = 10;
constexpr double kShortRunBudget = 10;
// Finding and reading one payload, in the codec's units.
constexpr uint32_t kHopOverhead = 5;
// Budgets of small blocks are raised to this, or overhead alone would leave them no deltas.
constexpr uint32_t kSmallestUnit = 60;
constexpr size_t kMostHops = 48;

// Only the last hop must be sparse, because collection may merge earlier ones into a dense one.
bool is_short_sparse_run(ChainView hops, double unit) {
  if (hops.back().coding != codec::Coding::sparse_delta) return false;
  double cost = 0;
  for (const BlockRecord& hop : hops) cost += hop.cost + kHopOverhead;
  return hops.size() <= kShortRunHops && cost <= kShortRunBudget * unit;
}

}  // namespace

bool is_affordable(ChainView chain) {
  // A cast costs what its f32 base does, and ends the chain.
  if (chain.back().coding == codec::Coding::cast) chain = chain.first(chain.size() - 1);
  const BlockRecord& last = chain.back();
  const double unit = std::max(kSmallestUnit, codec::dense_cost(last.dtype, last.size));
  double dense = 0;
  double sparse = 0;
  for (const BlockRecord& link : chain) {
    const double share = std::min(1.0, (link.cost + kHopOverhead) / unit);
    (link.coding == codec::Coding::sparse_delta ? sparse : dense) += share;
  }
  // Three hops are always allowed: they cost no more than dense ones.
  return chain.size() <= 4 || is_short_sparse_run(chain.subspan(1), unit) ||
         (chain.size() <= kMostHops && sparse <= kSparseBudget && dense + sparse <= kChainBudget);
}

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

}  // namespace ckptfs
