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
  constexpr double kBytesPerGroup = 50;  // tables, headers and the time to read them
  // Groups also tell how far a value moves, which their tallies do not show.
  constexpr double kGainOnSteps = 1.25;
  if (!change.element.is_float() || changed.size() < 128) return {};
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

BinadeMembers::BinadeMembers(const Element& element, ByteView base, const Binades& binades)
    : BinadeMembers(element, base, binades, small_positions(element, base, binades.top)) {}

BinadeMembers::BinadeMembers(const Element& element, ByteView base, const Binades& binades,
                             const Scratch<uint32_t>& small)
    : total_(small.size()), positions_(total_ * binades.groups) {
  std::array<uint32_t*, kMostBinades> next{};
  for (size_t group = 0; group < binades.groups; ++group) {
    next[group] = positions_.data() + group * total_;
  }
  with_word(element.width, [&]<typename T>(T) {
    with_bit_instructions([element, base, binades, &small, &next] {
      // Binades::group_of, for values known to be small.
      const uint64_t limit = uint64_t{binades.top} << element.mantissa_bits;
      const uint64_t last = binades.groups - 1;
      for (const uint32_t index : small.view()) {
        const uint64_t magnitude = load<T>(&base[index * sizeof(T)]) & (element.sign_mask - 1);
        *next[std::min((limit - magnitude) >> element.mantissa_bits, last)]++ = index;
      }
    });
  });
  for (size_t group = 0; group < binades.groups; ++group) {
    sizes_[group] = static_cast<size_t>(next[group] - positions_.data()) - group * total_;
  }
}

}  // namespace ckptfs::codec
