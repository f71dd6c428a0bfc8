#pragma once

// A nudge moves a value one unit up or down, as nearly every change to a 16-bit weight does at a
// low learning rate. Nudges need no tables: their gaps are Rice codes, their directions plain bits.

#include "codec/binades.h"

namespace ckptfs::codec {

// Collects nudges in order of their ranks among some candidates.
class NudgeWriter {
 public:
  void add(uint32_t rank, bool up) {
    ranks_.push_back(rank);
    ups_.push_back(up ? 1 : 0);
  }
  Positions ranks() const { return ranks_; }

  Proposal proposal() const;
  // What a subset and residuals would cost in their place. Those gain where changes cluster or
  // lean one way.
  double burden_as_pick() const;

 private:
  std::vector<uint32_t> ranks_;
  Bytes ups_;
};

struct NudgeTarget {
  Element element;
  uint64_t unit;  // added to a bit pattern, or taken from it
  MutableBytes values;
};

void apply_nudges(WireReader& in, const NudgeTarget& target, Positions candidates);
// Among all values. Tells `small` of those that join it.
void apply_nudges(WireReader& in, const NudgeTarget& target, SmallValues& small);

}  // namespace ckptfs::codec
