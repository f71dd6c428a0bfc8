#include "store/upkeep/upkeep.h"

#include <algorithm>

#include "base/log.h"
#include "base/text.h"
#include "store/upkeep/retention.h"

namespace ckptfs {
namespace {

constexpr Time kTick = kSecond;
// Packing lets a save finish first: its files are then under their final names, and the trainer
// has not had to share the CPU. It waits no longer than kLongestWait.
constexpr Time kQuietBeforePacking = kSecond / 4;
constexpr Time kLongestWait = 10 * kSecond;
constexpr Time kLongestRestAfterFailure = 64 * kTick;
// A save that starts meanwhile holds it up again, for what is left of that.
constexpr Time kPauseStep = kSecond / 50;
// Smaller writes are taken for a log's, and hold nothing up.
constexpr uint64_t kSmallestSaveWrite = 4 * kKiB;
constexpr uint64_t kLargestAllowance = 64 * kMiB;

}  // namespace

// The right to pack or collect, taken on behalf of a caller, who hears of progress meanwhile.
class Upkeep::Turn {
 public:
  Turn(Upkeep& upkeep, Progress progress, uint64_t total)
      : upkeep_(upkeep),
        progress_(std::move(progress)),
        total_(total),
        start_(upkeep.bytes_worked_),
        lock_(upkeep.turn_mutex_, std::defer_lock) {
    ++upkeep.waiting_turns_;
    const std::shared_ptr<void> waiting(nullptr, [&](void*) { --upkeep.waiting_turns_; });
    using std::chrono::system_clock;
    while (!lock_.try_lock_until(system_clock::now() + std::chrono::milliseconds(100))) report();
  }

  Heartbeat heartbeat() {
    return [this](uint64_t bytes) {
      upkeep_.bytes_worked_ += bytes;
      report();
    };
  }

 private:
  void report() {
    const std::unique_lock one_at_a_time(reporting_, std::try_to_lock);
    if (!progress_ || !one_at_a_time) return;
    try {
      progress_(std::min(total_, upkeep_.bytes_worked_ - start_), total_);
    } catch (const std::exception& reason) {
      throw Error(ECANCELED, reason.what());
    }
  }

  Upkeep& upkeep_;
  const Progress progress_;
  const uint64_t total_;
  const uint64_t start_;
  std::mutex reporting_;
  std::unique_lock<std::timed_mutex> lock_;
};

Upkeep::Upkeep(Core& core) : core_(core), packer_(core), collector_(core) {
  if (core.options.read_only) return;
  attempt("keeping room for the index", [&] { keep_ballast(); });
  if (!core.options.background) return;
  packing_thread_ = std::thread([this] { run_packing_loop(); });
  durability_thread_ = std::thread([this] { run_durability_loop(); });
}

Upkeep::~Upkeep() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  changed_.notify_all();
  if (packing_thread_.joinable()) packing_thread_.join();
  if (durability_thread_.joinable()) durability_thread_.join();
  if (!core_.options.read_only) attempt("syncing", [&] { core_.contents.make_durable(); });
}

bool Upkeep::rest(Time duration, bool wakeable) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, std::chrono::nanoseconds(duration),
                    [&] { return closing_ || (wakeable && woken_); });
  if (wakeable) woken_ = false;
  return !closing_;
}

void Upkeep::wake() {
  {
    const std::lock_guard lock(mutex_);
    woken_ = true;
  }
  changed_.notify_all();
  write_allowance_ = 0;  // The backlog has grown.
}

void Upkeep::attempt(const std::string& activity, const std::function<void()>& work) {
  try {
    work();
    const std::lock_guard lock(mutex_);
    errors_.erase(activity);
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error != nullptr && error->code() == ECANCELED) return;
    const std::string message = fmt::format("{}: {}", activity, failure.what());
    const std::lock_guard lock(mutex_);
    if (std::exchange(errors_[activity], message) != message) log_error(message);
  }
}

std::vector<std::string> Upkeep::errors() {
  std::vector<std::string> messages;
  for (const Error& error : packer_.failures()) messages.emplace_back(error.what());
  const std::lock_guard lock(mutex_);
  for (const auto& [activity, message] : errors_) messages.push_back(message);
  return messages;
}

void Upkeep::run_durability_loop() {
  while (rest(kTick, false)) {
    attempt("syncing", [&] { core_.contents.make_durable(); });
    attempt("syncing the index", [&] { core_.index.sync(); });
    attempt("keeping room for the index", [&] { keep_ballast(); });
  }
}

// Low priority is not enough: the kernel shares CPUs between sessions before it looks at threads.
void Upkeep::stand_back_for_writers(std::atomic<Time>& patience) {
  while (patience > 0 && waiting_turns_ == 0 &&
         std::abs(core_.os().now() - last_write_) <= kPauseStep && rest(kPauseStep, false)) {
    patience -= kPauseStep / core_.options.threads;
  }
}

void Upkeep::run_packing_loop() {
  lower_thread_priority();
  std::atomic<Time> patience = 0;
  const Heartbeat heartbeat = [&](uint64_t bytes) {
    bytes_worked_ += bytes;
    stand_back_for_writers(patience);
    if (closing_) fail(ECANCELED, "the store is closing");
  };
  Time tidied_at = core_.os().now();
  Time pause = kTick;
  while (rest(kTick, true)) {
    for (patience = kLongestWait; patience > 0; patience -= kQuietBeforePacking / 2) {
      if (std::abs(core_.os().now() - last_write_) >= kQuietBeforePacking) break;
      if (!rest(kQuietBeforePacking / 2, false)) return;
    }
    if (waiting_turns_ > 0) continue;
    const std::lock_guard turn(turn_mutex_);
    attempt("packing", [&] { pack(heartbeat, false); });
    if (std::abs(core_.os().now() - tidied_at) < pause) continue;
    // A collection that keeps failing would otherwise rewrite the same blocks every second.
    pause = std::min(2 * pause, kLongestRestAfterFailure);
    attempt("collecting", [&] {
      tidy(heartbeat);
      pause = kTick;
    });
    tidied_at = core_.os().now();
  }
}

void Upkeep::pack(const Heartbeat& heartbeat, bool retry) {
  if (core_.contents.staged().empty()) return;
  packer_.pack(heartbeat, retry);
  const std::vector<Error> failures = packer_.failures();
  if (std::ranges::none_of(failures, &Error::is_out_of_space)) return;
  const DiskSpace space = core_.os().space(core_.folder.path());
  if (make_room(Core::reserve(space) + backlog(), heartbeat)) packer_.pack(heartbeat, true);
}

void Upkeep::tidy(const Heartbeat& heartbeat) {
  const bool is_expiry_due = next_expiry_ != 0 && core_.os().now() >= next_expiry_;
  if (core_.index.commits() == tidied_commits_ && !is_expiry_due &&
      !collector_.is_waiting_for_readers()) {
    return;
  }
  const uint64_t commits = core_.index.commits();
  next_expiry_ = expire_history(core_);
  collector_.collect(Collector::Effort::routine, heartbeat);
  core_.index.trim();
  // What this changed is looked at once more, which finds nothing and so ends it.
  tidied_commits_ = commits;
}

bool Upkeep::make_room(uint64_t wanted, const Heartbeat& heartbeat) {
  const auto available = [&] { return core_.os().space(core_.folder.path()).available; };
  const uint64_t before = available();
  const auto collect = [&](Collector::Effort effort) {
    attempt("collecting", [&] {
      collector_.collect(effort, heartbeat);
      core_.index.trim();
    });
  };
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

uint64_t Upkeep::backlog() {
  return core_.index.read()->number("SELECT sum(size) FROM contents WHERE staged AND NOT writing");
}

void Upkeep::admit(uint64_t bytes) {
  if (bytes >= kSmallestSaveWrite) last_write_ = core_.os().now();
  if ((write_allowance_ -= static_cast<int64_t>(bytes)) < 0) review_space(bytes);
}

void Upkeep::review_space(uint64_t bytes) {
  DiskSpace space = core_.os().space(core_.folder.path());
  const uint64_t needed = Core::reserve(space) + bytes;
  // Packing a file takes up to its size again before its staging file goes.
  const uint64_t waiting = backlog();
  if (space.available < needed + waiting) {
    ++throttled_writers_;
    const std::shared_ptr<void> throttled(nullptr, [&](void*) {
      last_throttled_ = core_.os().now();
      --throttled_writers_;
    });
    Turn turn(*this, {}, 0);
    attempt("packing", [&] { pack(turn.heartbeat(), false); });
    if (core_.os().space(core_.folder.path()).available < needed) {
      make_room(needed, turn.heartbeat());
    }
    space = core_.os().space(core_.folder.path());
    if (space.available < needed) {
      write_allowance_ = 0;
      fail(ENOSPC, "the disk that holds {} is full ({} is kept free so that deleting works)",
           core_.folder.path(), format_size(Core::reserve(space)));
    }
  }
  const uint64_t slack = space.available - needed;
  write_allowance_ = static_cast<int64_t>(
      std::min(kLargestAllowance, (slack > waiting ? slack - waiting : slack) / 2));
}

bool Upkeep::is_throttling() const {
  return throttled_writers_ > 0 || std::abs(core_.os().now() - last_throttled_) < 2 * kTick;
}

void Upkeep::keep_ballast() {
  const DiskSpace space = core_.os().space(core_.folder.path());
  const uint64_t reserve = Core::reserve(space);
  // A roomy disk is not about to fill, so a little is enough there.
  const uint64_t size = space.available < 4 * reserve ? reserve / 16 + 128 * kKiB : 128 * kKiB;
  if (space.available > 4 * size) core_.folder.keep_ballast(size);
}

void Upkeep::sync(const Progress& progress) {
  if (core_.options.read_only) return;
  Turn turn(*this, progress, backlog());
  pack(turn.heartbeat(), true);
  core_.contents.make_durable();
  attempt("collecting", [&] {
    expire_history(core_);
    collector_.collect(Collector::Effort::quick, turn.heartbeat());
  });
  core_.index.trim();
  const std::vector<Error> failures = packer_.failures();
  if (!failures.empty()) throw Error(failures.front());
}

void Upkeep::collect(bool drop_history, const Progress& progress) {
  if (core_.options.read_only) fail(EROFS, "the store is open read-only");
  Turn turn(*this, progress, core_.os().disk_usage(core_.folder.path()));
  const auto clear = [&](Collector::Effort effort) {
    expire_history(core_);
    if (drop_history) shed_history(core_, true);
    collector_.collect(effort, turn.heartbeat());
  };
  // What is still staged may be garbage already, and needs room if it is not.
  attempt("collecting", [&] { clear(Collector::Effort::routine); });
  pack(turn.heartbeat(), true);
  clear(Collector::Effort::thorough);
  core_.index.trim();
  if (drop_history) core_.index.compact();
}

void Upkeep::while_paused(const std::function<void()>& work) {
  const Turn turn(*this, {}, 0);
  work();
}

}  // namespace ckptfs
