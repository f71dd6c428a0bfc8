#include "codec/binades.h"

#include "codec/histogram.h"
#include "codec/sample.h"

namespace ckptfs::codec {
namespace {

struct Tally {
  double members = 0;
  double changed = 0;

  Tally operator-(const Tally& other) const {
    return {members - other.members, changed - other.changed};
  }
  // What it takes to say which members changed.
  double bytes() const {
    const double kept = members - changed;
    if (changed < 0.5 || kept < 0.5) return 0;
    return (changed * portable_log2(members / changed) + kept * portable_log2(members / kept)) / 8;
  }
};

// Entry e covers the values that are small for a `top` of e. Members are counted in a sample.
std::vector<Tally> tally_small_values(const Change& change, Positions changed) {
  const Element& element = change.element;
  std::vector<Tally> tallies(element.exponent_mask + 2);
  const auto tally_of = [&](size_t index) -> Tally& {
    const uint64_t magnitude = element.at(change.base, index) & ~element.sign_mask;
    return magnitude == 0 ? tallies.back() : tallies[element.exponent(magnitude - 1) + 1];
  };
  const size_t count = change.count();
  const double weight =
      static_cast<double>(count) / static_cast<double>(std::min(count, kSampleSize));
  for_each_sampled(count, [&](size_t index) {
    const bool kept = element.at(change.values, index) == element.at(change.base, index);
    if (kept) tally_of(index).members += weight;
  });
  for (const uint32_t index : changed) ++tally_of(index).changed;
  for (size_t e = 1; e < tallies.size(); ++e) {
    tallies[e].members += tallies[e].changed + tallies[e - 1].members;
    tallies[e].changed += tallies[e - 1].changed;
  }
  return tallies;
}

}  // namespace

Binades choose_binades(const Change& change, Positions changed) {
  constexpr double kBytesPerGroup = 12;  // headers and the time to read them
  // Groups also tell how far a value moves, which their tallies do not show.
  constexpr double kGainOnSteps = 1.25;
  if (!change.element.is_float() || changed.size() < 64) return {};
  const std::vector<Tally> below = tally_small_values(change, changed);
  const Tally all{static_cast<double>(change.count()), static_cast<double>(changed.size())};

  Binades best;
  double best_gain = 0;
  for (unsigned top = 1; top <= change.element.exponent_mask; ++top) {
    if (below[top].changed == below[top - 1].changed) continue;
    const double scan = nanos::kPerScannedByte * static_cast<double>(change.base.size()) +
                        nanos::kPerSmallValue * below[top].members;
    double upper_bytes = Tally{all.members, all.changed - below[top].changed}.bytes();
    for (unsigned groups = 1; groups <= std::min(kMostBinades, top); ++groups) {
      const Tally& last = below[top + 1 - groups];
      const double saved =
          (all.bytes() - upper_bytes - last.bytes()) * kGainOnSteps - kBytesPerGroup * groups;
      const double gain = saved - scan * kBytesPerNano;
      if (gain > best_gain) {
        best = {top, groups, saved};
        best_gain = gain;
      }
      upper_bytes += (last - below[top - groups]).bytes();
    }
  }
  return best;
}

Positions SmallValues::find(const Element& element, ByteView values, unsigned top) {
  constexpr size_t kMostInsertions = 64;  // more take longer than a new scan
  const uint64_t limit = uint64_t{top} << element.mantissa_bits;
  if (limit > limit_ || newcomers_.size() > kMostInsertions) {
    const Scratch<uint32_t> found = small_positions(element, values, top);
    positions_.reserve(found.size() + kMostInsertions);
    positions_.assign(found.view().begin(), found.view().end());
    limit_ = limit;
  } else {
    for (const uint32_t position : newcomers_) {
      const auto place = std::ranges::lower_bound(positions_, position);
      if (place == positions_.end() || *place != position) positions_.insert(place, position);
    }
  }
  newcomers_.clear();
  return positions_;
}

BinadeMembers::BinadeMembers(const Element& element, ByteView base, const Binades& binades,
                             Positions small)
    : total_(small.size()), positions_(total_ * (binades.groups + 1)) {
  // Binades::group_of as a table, with the rest in a last group.
  std::array<uint32_t*, kMostBinades + 1> next{};
  for (size_t group = 0; group <= binades.groups; ++group) {
    next[group] = positions_.data() + group * total_;
  }
  Bytes group_of(2 * (element.exponent_mask + 1), static_cast<uint8_t>(binades.groups));
  for (unsigned exponent = 0; exponent < binades.top; ++exponent) {
    group_of[exponent] = static_cast<uint8_t>(std::min(binades.top - exponent, binades.groups) - 1);
  }
  const Buffer values = gather(element, base, small);
  with_word(element.width, [&]<typename T>(T) {
    with_bit_instructions([small, &next, from = values.data(), table = group_of.data(),
                           shift = element.mantissa_bits] {
      for (size_t i = 0; i < small.size(); ++i) {
        // Zero wraps around to beyond every exponent.
        const auto below = static_cast<T>((load<T>(from + i * sizeof(T)) & T(~T{0}) >> 1) - 1);
        *next[table[below >> shift]]++ = small[i];
      }
    });
  });
  for (size_t group = 0; group < binades.groups; ++group) {
    sizes_[group] = static_cast<size_t>(next[group] - positions_.data()) - group * total_;
  }
}

}  // namespace ckptfs::codec
