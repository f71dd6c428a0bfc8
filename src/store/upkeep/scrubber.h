#pragma once

#include "base/background.h"
#include "store/health/mender.h"

namespace ckptfs {

// Looks after stored data in the background: it mends what reads have found damaged, gives parity
// to packs that lack it, and while the store is idle reads all packs, slowly, so that damage is
// found while parity can still mend it. For one thread. It borrows all that it is given.
class Scrubber {
 public:
  Scrubber(Core& core, Mender& mender, ErrorList& errors);

  // Does a little of that work, and returns how long to pause. `last_write` is when a save was last
  // written to.
  Time step(Time last_write, const Heartbeat& heartbeat);

 private:
  struct Retry {
    Time at = 0;
    Time pause = 0;
    std::string reason;
  };

  bool is_due(PackId pack) const;
  Time mend(PackId pack, const Heartbeat& heartbeat);
  Time scrub(const Heartbeat& heartbeat);
  void end_pass();
  void report();

  Core& core_;
  Mender& mender_;
  ErrorList& errors_;
  bool has_started_ = false;
  std::map<PackId, Retry> failed_;
  std::vector<PackId> without_parity_;
  std::vector<PackId> unchecked_;  // in this pass
  uint64_t blocks_decoded_ = 0;
  Time last_read_;
  Time next_step_ = 0;
  Time rest_;  // after this pass
};

}  // namespace ckptfs
