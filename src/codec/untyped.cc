#include "codec/untyped.h"

#include <array>

#include "base/error.h"
#include "codec/lz.h"

namespace ckptfs::codec {
namespace {

// The bytes read as whole values of one type, after `lead` bytes that belong to none.
struct Guess {
  DType dtype = DType::u8;
  size_t lead = 0;

  template <typename View>
  View values_in(View bytes) const {
    return bytes.subspan(lead, (bytes.size() - lead) / size_of(dtype) * size_of(dtype));
  }
  Change change(ByteView block, ByteView base) const {
    return {element_of(dtype), values_in(block), values_in(base)};
  }
};

struct PricedGuess {
  Guess guess;
  double bytes;
};

// A number's last byte changes least often, which shows where numbers end.
std::optional<PricedGuess> guess_type(ByteView block, ByteView base) {
  std::array<size_t, 8> changes{};
  const size_t words = block.size() / 8;
  for (size_t word = 0; word < words; ++word) {
    const uint64_t changed = load<uint64_t>(&block[word * 8]) ^ load<uint64_t>(&base[word * 8]);
    if (changed == 0) continue;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) changes[i] += (changed >> (8 * i) & 0xff) != 0 ? 1 : 0;
  }
  const auto calmest = static_cast<size_t>(std::ranges::min_element(changes) - changes.begin());
  if (words < 2 || changes[calmest] > words * 9 / 10) return std::nullopt;

  std::optional<PricedGuess> best;
  for (const DType dtype : {DType::f32, DType::bf16, DType::f16, DType::f64, DType::u8}) {
    const Guess guess{dtype, (calmest + 1) % size_of(dtype)};
    const double bytes = estimate_delta_bytes(guess.change(block, base), {});
    if (!best || bytes < best->bytes) best = {guess, bytes};
  }
  return best;
}

// The share of some short pieces of the block that the base holds, but in another place.
double moved_share(ByteView block, ByteView base) {
  constexpr size_t kProbes = 16;
  constexpr size_t kPiece = 12;
  size_t moved = 0;
  for (size_t probe = 0; probe < kProbes; ++probe) {
    const size_t at = (block.size() - kPiece) * (2 * probe + 1) / (2 * kProbes);
    if (std::memcmp(&block[at], &base[at], kPiece) == 0) continue;
    if (memmem(base.data(), base.size(), &block[at], kPiece) != nullptr) ++moved;
  }
  return static_cast<double>(moved) / kProbes;
}

std::optional<Proposal> propose_patch(ByteView block, ByteView base) {
  constexpr size_t kAlwaysTried = 16 * kKiB;
  if (block.size() > kAlwaysTried && moved_share(block, base) == 0) return std::nullopt;
  Proposal proposal{.nanos = nanos::kPerCopiedByte * static_cast<double>(base.size())};
  write_zstd(block, base, proposal);
  return proposal;
}

std::optional<Proposal> propose_retyped(const Guess& guess, ByteView block, ByteView base,
                                        double size_limit) {
  const Change change = guess.change(block, base);
  const std::optional<Candidate> inner = propose_delta(change, {}, size_limit);
  if (!inner) return std::nullopt;
  Proposal proposal;
  proposal.out.number(static_cast<uint8_t>(guess.dtype));
  proposal.out.blob(block.first(guess.lead));
  proposal.out.raw(block.subspan(guess.lead + change.values.size()));
  proposal.out.number(static_cast<uint8_t>(inner->coding));
  proposal.append(inner->proposal);
  return proposal;
}

}  // namespace

std::optional<Candidate> propose_untyped_delta(ByteView block, ByteView base, double size_limit) {
  std::optional<Candidate> best;
  if (std::optional<Proposal> patch = propose_patch(block, base)) {
    size_limit = std::min(size_limit, patch->burden());
    best = {Coding::patch, std::move(*patch)};
  }
  const std::optional<PricedGuess> priced = guess_type(block, base);
  if (!priced || priced->bytes > size_limit * 1.25) return best;
  if (std::optional<Proposal> retyped = propose_retyped(priced->guess, block, base, size_limit)) {
    keep_better(best, {Coding::retyped_delta, std::move(*retyped)});
  }
  return best;
}

void apply_patch(WireReader& in, MutableBytes block) {
  Buffer base(block.size());
  copy_bytes(block, base.data());
  read_zstd(in, base.view(), block);
}

void apply_retyped_delta(WireReader& in, MutableBytes block) {
  const DType dtype = dtype_from_number(in.number());
  const ByteView lead = in.blob();
  if (lead.size() + size_of(dtype) > block.size()) {
    fail_damaged("a block of {} bytes has no room for its values", block.size());
  }
  const MutableBytes values = Guess{dtype, lead.size()}.values_in(block);
  const MutableBytes tail = block.subspan(lead.size() + values.size());
  copy_bytes(lead, block.data());
  copy_bytes(in.raw(tail.size()), tail.data());
  apply_delta(coding_from_number(in.number()), element_of(dtype), in, values);
}

}  // namespace ckptfs::codec
