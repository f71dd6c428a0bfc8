#include "store/upkeep/free_space.h"

#include <algorithm>
#include <thread>

#include "base/log.h"
#include "base/text.h"
#include "store/tables/names.h"
#include "store/upkeep/retention.h"

namespace ckptfs {

void FreeSpace::admit(uint64_t bytes) {
  if ((allowance_ -= static_cast<int64_t>(bytes)) >= 0) return;
  // A tag that was just rotated away gives up its room once its weights have been kept.
  constexpr std::chrono::milliseconds kPause{100};
  constexpr int kMostPauses = 50;
  for (int pauses = 0;; ++pauses) {
    const bool may_wait = pauses < kMostPauses && core_.retention.weights &&
                          core_.options.background && !core_.read().held_history().empty();
    try {
      return review(bytes);
    } catch (const Error& error) {
      if (!error.is_out_of_space() || !may_wait) throw;
    }
    std::this_thread::sleep_for(kPause);
  }
}

void FreeSpace::admit_name() {
  if (is_roomy_ || !is_full(core_.space())) return;
  review_soon();
  admit(1);
}

void FreeSpace::prepare_for(uint64_t bytes) {
  try {
    review(bytes);
  } catch (const Error& error) {
    if (!error.is_out_of_space()) throw;
  }
  review_soon();
}

void FreeSpace::review(uint64_t bytes) {
  constexpr uint64_t kLargestAllowance = 64 * kMiB;
  DiskSpace space = core_.space();
  const uint64_t needed = disk_reserve(space) + bytes;
  // Packing a file takes up to as much again before its staging file goes.
  uint64_t waiting = content_table::closed_staged_size(*core_.index.read());
  // This runs after every close, and the exact figure parses a row for each staged file. So the
  // upper bound serves wherever the two would give the same allowance.
  if (space.available < needed + waiting + 2 * kLargestAllowance) {
    waiting = core_.contents.backlog();
  }
  is_roomy_ = space.available >= needed + waiting + kGiB;
  if (space.available < needed + waiting) {
    const std::shared_ptr<void> throttled = note_throttled_writer();
    BlockLock::Hold hold(lock_);
    errors_.attempt("packing", [&] { pack(core_.contents.staged(), hold.heartbeat()); });
    if (core_.space().available < needed) make_room(needed, hold.heartbeat());
    space = core_.space();
    if (space.available < needed) {
      allowance_ = 0;
      fail(ENOSPC, "the disk that holds {} is full ({} is kept free so that deleting works)",
           core_.folder.path(), format_size(disk_reserve(space)));
    }
  }
  const uint64_t slack = space.available - needed;
  allowance_ = static_cast<int64_t>(
      std::min(kLargestAllowance, (slack > waiting ? slack - waiting : slack) / 2));
}

std::shared_ptr<void> FreeSpace::note_throttled_writer() {
  ++throttled_writers_;
  return {nullptr, [this](void*) {
            last_throttled_ = core_.os().now();
            --throttled_writers_;
          }};
}

bool FreeSpace::is_throttling() const {
  return throttled_writers_ > 0 || std::abs(core_.os().now() - last_throttled_) < 2 * kSecond;
}

void FreeSpace::pack(const std::vector<ContentId>& contents, const Heartbeat& heartbeat,
                     const std::function<bool()>& should_stop) {
  if (contents.empty()) return;
  packer_.pack(contents, heartbeat, should_stop);
  if (std::ranges::none_of(packer_.failures(contents), &Error::is_out_of_space)) return;
  if (!make_room(disk_reserve(core_.space()) + core_.contents.backlog(), heartbeat)) return;
  packer_.forget_lack_of_room();
  packer_.pack(contents, heartbeat, should_stop);
}

bool FreeSpace::make_room(uint64_t wanted, const Heartbeat& heartbeat) {
  const auto available = [&] { return core_.space().available; };
  const uint64_t before = available();
  const auto collect = [&](Collector::Effort effort) {
    errors_.attempt("collecting", [&] {
      collector_.collect(effort, heartbeat);
      core_.index.trim();
    });
  };
  // Fetched bytes can be fetched again, which no old version can.
  if (core_.remote_files && before < wanted) core_.remote_files->shrink_cache(wanted - before);
  expire_history(core_);
  collect(Collector::Effort::routine);
  while (available() < wanted) {
    heartbeat(0);  // Once cancelled, collection frees nothing, and all history would go in vain.
    if (!shed_history(core_, false)) break;
    log_info("the disk is nearly full; dropped some trash or old versions");
    collect(Collector::Effort::thorough);
  }
  return available() >= before + std::min(kMiB, wanted / 8);
}

void FreeSpace::keep_room_for_index() {
  errors_.attempt("keeping room for the index", [&] {
    const DiskSpace space = core_.space();
    const uint64_t reserve = disk_reserve(space);
    // A roomy disk is not about to fill, so less is enough there.
    const uint64_t margin = is_nearly_full(space) ? reserve / 16 : 0;
    if (is_nearly_full(space)) is_roomy_ = false;
    const auto last = index_room_.lock();
    const uint64_t commits = core_.index.commits();
    const bool is_worth_another_try = last->lacking > 0 && space.available > 2 * last->available;
    if (commits != last->commits || margin != last->margin || is_worth_another_try) {
      // Deleting a name adds rows to the history and the feed before any space comes free.
      constexpr uint64_t kRoomForEachName = kKiB;
      // Erasing one file changes the row of each block that it uses, and those may lie anywhere.
      constexpr uint64_t kRoomForEachBlock = 128;
      const uint64_t names = names_table::count(*core_.index.read());
      const uint64_t for_names = std::min(names * kRoomForEachName, reserve / 2);
      const uint64_t for_blocks =
          block_table::count(*core_.index.read(), reserve / 4 / kRoomForEachBlock) *
          kRoomForEachBlock;
      const bool is_kept = core_.index.keep_room(for_names + margin, for_blocks);
      *last = {commits, margin, space.available, is_kept ? 0 : for_names + for_blocks};
    }
    const uint64_t ballast = Index::kLeastRoom + margin + last->lacking;
    if (space.available > 4 * ballast) core_.folder.keep_ballast(ballast);
  });
}

}  // namespace ckptfs
