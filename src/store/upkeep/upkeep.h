#pragma once

#include "store/packing/cast_undoing.h"
#include "store/upkeep/free_space.h"
#include "store/upkeep/loans.h"
#include "store/upkeep/overload.h"
#include "store/upkeep/remote_bases.h"
#include "store/upkeep/scrubber.h"

namespace ckptfs {

// Decides when files are made durable, fetched, packed, collected and checked: in the background,
// or at once for a caller who waits. Thread-safe.
class Upkeep {
 public:
  explicit Upkeep(Core& core);
  // Breaks off packing, and makes closed files durable.
  ~Upkeep();

  // Before a write: returns at once, waits for packing to catch up, or throws ENOSPC.
  void admit(uint64_t bytes);
  // Whether a new file may be written without admit().
  bool admits_loan() { return !overload_.is_on() && loans_.has_room_for_another(); }
  // After a writer has closed a file.
  void wake();

  // See Store for these three.
  void sync(const Progress& progress);
  void pack(std::vector<ContentId> contents, const Progress& progress);
  void collect(bool drop_history, const Progress& progress);

  BlockLock& block_lock() { return lock_; }
  Loans& loans() { return loans_; }
  Packer& packer() { return packer_; }
  Mender& mender() { return mender_; }
  FreeSpace& free_space() { return free_space_; }
  std::vector<std::string> errors();

 private:
  void note_written(uint64_t bytes);
  void pack_now(const std::vector<ContentId>& staged, const Progress& progress,
                const std::function<void(const Heartbeat&)>& then);
  void fetch(const std::vector<ContentId>& staged, const std::function<void()>& check);
  Time background_step();
  void pack_backlog(const std::vector<ContentId>& staged, const Heartbeat& heartbeat);
  bool is_quiet() const;
  bool wait_for_quiet();
  void stand_back_for_writers();
  void undo_casts(const Heartbeat& heartbeat);
  void tidy(const Heartbeat& heartbeat);

  Core& core_;
  ErrorList errors_;
  BlockLock lock_;
  Packer packer_;
  CastUndoer cast_undoer_;
  Collector collector_;
  FreeSpace free_space_;
  Overload overload_;
  RemoteBases remote_bases_;
  Mender mender_;
  Scrubber scrubber_;  // for the scrubbing thread only
  std::atomic<Time> last_write_ = 0;
  std::atomic<Time> patience_;  // how much longer background packing will wait for writers

  // For the packing thread only.
  uint64_t tidied_commits_ = UINT64_MAX;
  Time packed_at_ = 0;
  Time tidied_at_;
  Time tidy_pause_;
  Time next_expiry_ = 0;

  Loans loans_;
  RepeatingTask packing_;
  RepeatingTask syncing_;
  RepeatingTask fetching_;
  RepeatingTask scrubbing_;
};

}  // namespace ckptfs
