#include "codec/sparse.h"

#include "base/error.h"
#include "codec/binades.h"
#include "codec/residuals.h"

namespace ckptfs::codec {
namespace {

// The numbers are part of the store format.
enum SparseForm : uint8_t { kByValue = 0, kByRow = 1, kByBinade = 2 };

void write_picked(const Change& change, Positions positions, Draft& draft) {
  if (positions.empty()) return;
  const Buffer values = gather(change.element, change.values, positions);
  const Buffer base = gather(change.element, change.base, positions);
  const Change picked{change.element, values.view(), base.view()};
  write_residuals(picked, plan_residuals(picked, {}), draft);
  draft.nanos += nanos::kPerScatteredValue * static_cast<double>(positions.size());
}

void apply_picked(const Element& element, Positions positions, WireReader& in,
                  MutableBytes values) {
  if (positions.empty()) return;
  Buffer picked = gather(element, values, positions);
  apply_residuals(element, in, picked.span());
  scatter(element, picked.view(), positions, values);
}

void write_group(const Change& change, Positions members, Draft& draft) {
  Scratch<uint32_t> ranks(members.size());
  Scratch<uint32_t> positions(members.size());
  size_t count = 0;
  for (uint32_t rank = 0; rank < members.size(); ++rank) {
    const uint32_t index = members[rank];
    ranks.data()[count] = rank;
    positions.data()[count] = index;
    count += change.element.at(change.values, index) != change.element.at(change.base, index);
  }
  // Where most members change, a step of zero says more cheaply which do not.
  if (count > members.size() * 3 / 5) {
    write_subset(members, members.size(), draft);
    write_picked(change, members, draft);
    return;
  }
  write_subset(ranks.view().first(count), members.size(), draft);
  write_picked(change, positions.view().first(count), draft);
}

Draft draft_by_binade(const Change& change, Positions changed, const Binades& binades) {
  const BinadeMembers members(change.element, change.base, binades);
  Draft draft{.nanos = nanos::kPerScannedByte * static_cast<double>(change.base.size()) +
                       nanos::kPerSmallValue * static_cast<double>(members.total())};
  draft.out.number(kByBinade);
  draft.out.number(binades.top);
  draft.out.number(binades.groups - 1);
  for (size_t group = 0; group < binades.groups; ++group) {
    write_group(change, members.of(group), draft);
  }
  Scratch<uint32_t> room(changed.size());
  size_t count = 0;
  for (const uint32_t index : changed) {
    room.data()[count] = index;
    count += binades.group_of(change.element, change.element.at(change.base, index)) < 0;
  }
  const Positions others = room.view().first(count);
  write_subset(others, change.count(), draft);
  write_picked(change, others, draft);
  return draft;
}

void apply_binade_groups(const Element& element, WireReader& in, MutableBytes values) {
  if (!element.is_float()) fail_damaged("a block of integers is coded by exponent");
  Binades binades;
  binades.top = static_cast<unsigned>(read_at_most(in, element.exponent_mask, "top exponent"));
  binades.groups = static_cast<unsigned>(read_at_most(in, kMostBinades - 1, "group count")) + 1;
  const BinadeMembers members(element, values, binades);
  for (size_t group = 0; group < binades.groups; ++group) {
    const Positions candidates = members.of(group);
    Scratch<uint32_t> picked = read_subset(in, candidates.size());
    for (uint32_t& rank : picked.span()) rank = candidates[rank];
    apply_picked(element, picked.view(), in, values);
  }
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

}  // namespace

Draft draft_changed_values(const Change& change, Positions changed) {
  const Binades binades = choose_binades(change, changed);
  if (binades.groups != 0) return draft_by_binade(change, changed, binades);
  Draft draft;
  draft.out.number(kByValue);
  write_subset(changed, change.count(), draft);
  write_picked(change, changed, draft);
  return draft;
}

std::optional<Draft> draft_changed_rows(const Change& change, const Rows& rows,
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
  Draft draft{.nanos = nanos::kPerRow * static_cast<double>(changed.size()) +
                       nanos::kPerCopiedByte * 2 * static_cast<double>(values.size())};
  draft.out.number(kByRow);
  write_rows(rows, draft.out);
  write_subset(changed, row_count, draft);
  write_residuals(gathered, plan_residuals(gathered, gathered_rows), draft);
  return draft;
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
  const size_t form = read_at_most(in, kByBinade, "sparse form");
  if (form == kByRow) {
    apply_by_row(element, in, values);
    return;
  }
  if (form == kByBinade) apply_binade_groups(element, in, values);
  apply_picked(element, read_subset(in, element.count(values)).view(), in, values);
}

}  // namespace ckptfs::codec
