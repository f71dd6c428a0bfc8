#pragma once

#include <condition_variable>
#include <map>

#include "store/packing/packer.h"
#include "store/status.h"
#include "store/upkeep/collector.h"

namespace ckptfs {

// Runs a store's background work: making files durable, packing and collecting. Packing and
// collection take turns, so a block is never deleted while a new file is coming to rely on it.
// Thread-safe.
class Upkeep {
 public:
  explicit Upkeep(Core& core);
  // Breaks off packing, and makes closed files durable.
  ~Upkeep();

  // Before a write: returns at once, waits for packing to catch up, or throws ENOSPC.
  void admit(uint64_t bytes);
  // After a writer has closed a file.
  void wake();

  // Packs every closed file and makes all durable, or throws what prevents it.
  void sync(const Progress& progress);
  void collect(bool drop_history, const Progress& progress);
  // Runs `work` while no block is added, moved or deleted.
  void while_paused(const std::function<void()>& work);

  Packer& packer() { return packer_; }
  bool is_throttling() const;
  std::vector<std::string> errors();

 private:
  class Turn;

  void stand_back_for_writers(std::atomic<Time>& patience);
  void run_packing_loop();
  void run_durability_loop();
  // False once the store is closing.
  bool rest(Time duration, bool wakeable);
  void attempt(const std::string& activity, const std::function<void()>& work);
  void pack(const Heartbeat& heartbeat, bool retry);
  void tidy(const Heartbeat& heartbeat);
  bool make_room(uint64_t wanted, const Heartbeat& heartbeat);
  void review_space(uint64_t bytes);
  uint64_t backlog();
  void keep_ballast();

  Core& core_;
  Packer packer_;

  std::timed_mutex turn_mutex_;
  Collector collector_;
  uint64_t tidied_commits_ = UINT64_MAX;
  Time next_expiry_ = 0;
  std::atomic<int> waiting_turns_ = 0;
  std::atomic<uint64_t> bytes_worked_ = 0;

  std::atomic<int64_t> write_allowance_ = 0;  // until free space is looked at again
  std::atomic<Time> last_write_ = 0;
  std::atomic<Time> last_throttled_ = 0;
  std::atomic<int> throttled_writers_ = 0;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool woken_ = true;
  std::atomic<bool> closing_ = false;
  std::map<std::string, std::string> errors_;  // by activity

  std::thread packing_thread_;
  std::thread durability_thread_;
};

}  // namespace ckptfs
