#include "codec/sparse.h"

#include "base/error.h"
#include "codec/delta.h"
#include "codec/histogram.h"
#include "codec/nudges.h"
#include "codec/residuals.h"
#include "codec/sparse_run.h"

namespace ckptfs::codec {
namespace {

// The numbers are part of the store format.
enum SparseForm : uint8_t { kByValue = 0, kByRow = 1, kByBinade = 2 };
enum GroupForm : uint8_t { kPick = 0, kNudges = 1 };

void write_picked(const Change& change, Positions positions, Proposal& proposal) {
  if (positions.empty()) return;
  const Buffer values = gather(change.element, change.values, positions);
  const Buffer base = gather(change.element, change.base, positions);
  const Change picked{change.element, values.view(), base.view()};
  write_residuals(picked, plan_residuals(picked, {}), proposal);
  proposal.nanos += nanos::kPerScatteredValue * static_cast<double>(positions.size());
}

void apply_picked(const Element& element, Positions positions, WireReader& in,
                  MutableBytes values) {
  if (positions.empty()) return;
  Buffer picked = gather(element, values, positions);
  apply_residuals(element, in, picked.span());
  scatter(element, picked.view(), positions, values);
}

// Writes a delta by binade. What one part cannot say cheaply, it leaves to the last.
class BinadeWriter {
 public:
  BinadeWriter(const Change& change, Positions changed) : change_(change), changed_(changed) {
    uint64_t used_bits = uint64_t{1} << change.element.mantissa_bits;
    for (const uint32_t index : changed) used_bits |= step_at(index);
    unit_ = used_bits & -used_bits;
  }

  bool has_mostly_nudges() const {
    const auto nudges = std::ranges::count_if(changed_, [&](uint32_t i) { return is_nudge(i); });
    return static_cast<size_t>(nudges) > changed_.size() / 2;
  }

  Proposal write(const Binades& binades) {
    proposal_.out.number(kByBinade);
    proposal_.out.number(std::countr_zero(unit_));
    proposal_.out.number(binades.groups);
    if (binades.groups != 0) write_groups(binades);
    write_ungrouped(binades);
    std::ranges::sort(left_);
    write_subset(left_, change_.count(), proposal_);
    write_picked(change_, left_, proposal_);
    return std::move(proposal_);
  }

 private:
  uint64_t step_at(uint32_t index) const {
    return change_.element.at(change_.values, index) - change_.element.at(change_.base, index);
  }
  bool is_nudge(uint32_t index) const {
    return ((step_at(index) + unit_) & ~(2 * unit_)) == 0;  // -unit or unit
  }

  void write_groups(const Binades& binades) {
    const Scratch<uint32_t> small = small_positions(change_.element, change_.base, binades.top);
    const BinadeMembers members(change_.element, change_.base, binades, small.view());
    proposal_.nanos += nanos::kPerScannedByte * static_cast<double>(change_.base.size()) +
                       nanos::kPerSmallValue * static_cast<double>(small.size());
    proposal_.out.number(binades.top);
    for (size_t group = 0; group < binades.groups; ++group) write_group(members.of(group));
  }

  void write_group(Positions members) {
    Scratch<uint32_t> room(members.size());
    size_t count = 0;
    for (uint32_t rank = 0; rank < members.size(); ++rank) {
      room.data()[count] = rank;
      count += step_at(members[rank]) != 0 ? 1 : 0;
    }
    const Positions ranks = room.view().first(count);
    // Where most members change, a step of zero says more cheaply which do not.
    const bool takes_all = count > members.size() * 3 / 5;
    if (!takes_all && try_nudges(members, ranks)) return;
    proposal_.out.number(kPick);
    write_subset(takes_all ? members : ranks, members.size(), proposal_);
    for (uint32_t& rank : room.span().first(count)) rank = members[rank];
    write_picked(change_, takes_all ? members : room.view().first(count), proposal_);
  }

  bool try_nudges(Positions members, Positions ranks) {
    NudgeWriter nudges;
    std::vector<uint32_t> others;
    for (const uint32_t rank : ranks) {
      if (is_nudge(members[rank])) {
        nudges.add(rank, step_at(members[rank]) == unit_);
      } else {
        others.push_back(members[rank]);
      }
    }
    // Among all values, a position takes more bits than it would among the members.
    const double bits_lost = portable_log2(static_cast<double>(change_.count()) /
                                           static_cast<double>(members.size() + 1));
    const Proposal nudged = nudges.proposal();
    const double loss = bits_lost / 8 * static_cast<double>(others.size());
    if (nudged.burden() + loss > nudges.burden_as_pick()) return false;
    proposal_.out.number(kNudges);
    proposal_.append(nudged);
    left_.insert(left_.end(), others.begin(), others.end());
    return true;
  }

  void write_ungrouped(const Binades& binades) {
    const uint64_t limit = uint64_t{binades.top} << change_.element.mantissa_bits;
    NudgeWriter nudges;
    size_t others = 0;
    for (const uint32_t index : changed_) {
      if (is_small(change_.element, change_.element.at(change_.base, index), limit)) continue;
      if (is_nudge(index)) {
        nudges.add(index, step_at(index) == unit_);
      } else {
        left_.push_back(index);
        ++others;
      }
    }
    Proposal nudged = nudges.proposal();
    if (others > nudges.ranks().size() || nudged.burden() > nudges.burden_as_pick()) {
      left_.insert(left_.end(), nudges.ranks().begin(), nudges.ranks().end());
      nudged = NudgeWriter().proposal();
    }
    proposal_.append(nudged);
  }

  Change change_;
  Positions changed_;
  uint64_t unit_;
  std::vector<uint32_t> left_;
  Proposal proposal_;
};

// Members of groups are already among `small`, however they change.
void apply_groups(WireReader& in, const NudgeTarget& target, unsigned groups, SmallValues& small) {
  const Element& element = target.element;
  const auto top = static_cast<unsigned>(read_at_most(in, element.exponent_mask, "top exponent"));
  const BinadeMembers members(element, target.values, {top, groups},
                              small.find(element, target.values, top));
  for (size_t group = 0; group < groups; ++group) {
    const Positions candidates = members.of(group);
    if (read_at_most(in, kNudges, "group form") == kNudges) {
      apply_nudges(in, target, candidates);
      continue;
    }
    Scratch<uint32_t> picked = read_subset(in, candidates.size());
    for (uint32_t& rank : picked.span()) rank = candidates[rank];
    apply_picked(element, picked.view(), in, target.values);
  }
}

void apply_by_binade(const Element& element, WireReader& in, MutableBytes values,
                     SmallValues& small) {
  if (!element.is_float()) fail_damaged("a block of integers is coded by exponent");
  const uint64_t unit = uint64_t{1} << read_at_most(in, element.mantissa_bits, "zero bits");
  const NudgeTarget target{element, unit, values};
  const auto groups = static_cast<unsigned>(read_at_most(in, kMostBinades, "group count"));
  if (groups != 0) apply_groups(in, target, groups, small);
  apply_nudges(in, target, small);
}

// Some of a block's rows, laid end to end.
struct PickedRows {
  Rows rows;
  Positions picked;
  size_t width;

  template <typename View>
  View row_in(View values, size_t row) const {
    const size_t begin = rows.begin(row);
    return values.subspan(begin * width, (rows.end(row, values.size() / width) - begin) * width);
  }

  Buffer gather(ByteView values) const {
    size_t size = 0;
    for (const uint32_t row : picked) size += row_in(values, row).size();
    Buffer gathered(size);
    uint8_t* to = gathered.data();
    for (const uint32_t row : picked) to = copy_bytes(row_in(values, row), to);
    return gathered;
  }

  void scatter(const uint8_t* from, MutableBytes values) const {
    for (const uint32_t row : picked) {
      const MutableBytes to = row_in(values, row);
      std::memcpy(to.data(), from, to.size());
      from += to.size();
    }
  }
};

void apply_by_row(const Element& element, WireReader& in, MutableBytes values) {
  const Rows rows = read_rows(in);
  const Scratch<uint32_t> subset = read_subset(in, rows.count(element.count(values)));
  if (subset.size() == 0) return;
  const PickedRows picked{rows, subset.view(), element.width};
  Buffer gathered = picked.gather(values);
  apply_residuals(element, in, gathered.span());
  picked.scatter(gathered.data(), values);
}

void apply_any_form(const Element& element, WireReader& in, MutableBytes values,
                    SmallValues& small) {
  const size_t form = read_at_most(in, kByBinade, "sparse form");
  if (form == kByRow) {
    small.forget();
    apply_by_row(element, in, values);
    return;
  }
  if (form == kByBinade) apply_by_binade(element, in, values, small);
  const Scratch<uint32_t> picked = read_subset(in, element.count(values));
  apply_picked(element, picked.view(), in, values);
  if (small.limit() == 0) return;
  for (const uint32_t index : picked.view()) {
    if (is_small(element, element.at(values, index), small.limit())) small.add(index);
  }
}

}  // namespace

Proposal propose_changed_values(const Change& change, Positions changed) {
  if (change.element.is_float()) {
    // Steps of many units change large values as readily as small ones.
    BinadeWriter writer(change, changed);
    if (writer.has_mostly_nudges()) return writer.write(choose_binades(change, changed));
  }
  Proposal proposal;
  proposal.out.number(kByValue);
  write_subset(changed, change.count(), proposal);
  write_picked(change, changed, proposal);
  return proposal;
}

std::optional<Proposal> propose_changed_rows(const Change& change, const Rows& rows,
                                             double changed_share) {
  if (rows.length == 0) return std::nullopt;
  const size_t row_count = rows.count(change.count());
  PickedRows picked{rows, {}, change.element.width};
  std::vector<uint32_t> changed;
  for (uint32_t row = 0; row < row_count; ++row) {
    const ByteView values = picked.row_in(change.values, row);
    if (std::memcmp(values.data(), picked.row_in(change.base, row).data(), values.size()) != 0) {
      changed.push_back(row);
    }
  }
  const double row_share = static_cast<double>(changed.size()) / static_cast<double>(row_count);
  if (changed.empty() || row_share > 0.97 || changed_share < row_share / 3) return std::nullopt;

  picked.picked = changed;
  const Buffer values = picked.gather(change.values);
  const Buffer base = picked.gather(change.base);
  const Change gathered{change.element, values.view(), base.view()};
  const Rows gathered_rows{rows.length, changed.front() == 0 ? rows.first_column : 0};
  Proposal proposal{.nanos = nanos::kPerRow * static_cast<double>(changed.size()) +
                             nanos::kPerCopiedByte * 2 * static_cast<double>(values.size())};
  proposal.out.number(kByRow);
  write_rows(rows, proposal.out);
  write_subset(changed, row_count, proposal);
  write_residuals(gathered, plan_residuals(gathered, gathered_rows), proposal);
  return proposal;
}

double estimate_sparse(const Change& change, Positions changed) {
  constexpr size_t kMostProbes = 512;
  if (changed.empty()) return 2;
  std::vector<uint32_t> probes;
  const size_t stride = divide_up(changed.size(), kMostProbes);
  for (size_t i = 0; i < changed.size(); i += stride) probes.push_back(changed[i]);
  const Buffer values = gather(change.element, change.values, probes);
  const Buffer base = gather(change.element, change.base, probes);
  const double probed = plan_residuals({change.element, values.view(), base.view()}, {}).bytes;
  const double plain = estimate_subset(changed) + probed * static_cast<double>(changed.size()) /
                                                      static_cast<double>(probes.size());
  return std::max(plain / 2, plain - choose_binades(change, changed).bytes_saved);
}

void apply_sparse(const Element& element, WireReader& in, MutableBytes values) {
  SmallValues small;
  apply_any_form(element, in, values, small);
}

void SparseRun::decode(DType dtype, ByteView payload, MutableBytes block) {
  check_decoded_size(dtype, block.size());
  if (dtype != dtype_ || block.size() != size_) small_.forget();
  dtype_ = dtype;
  size_ = block.size();
  WireReader in(payload);
  apply_any_form(element_of(dtype), in, block, small_);
  if (!in.done()) fail_damaged("a sparse delta has bytes left over");
}

}  // namespace ckptfs::codec
