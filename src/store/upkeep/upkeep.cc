#include "store/upkeep/upkeep.h"

#include <algorithm>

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
// A smaller backlog is packed once a tick, so that a stream of small files shares packs.
constexpr uint64_t kSmallBacklog = kMiB;
// Writes up to this size are taken for a log's, and hold nothing up.
constexpr uint64_t kLargestLogWrite = 4 * kKiB;

}  // namespace

Upkeep::Upkeep(Core& core)
    : core_(core),
      packer_(core),
      cast_undoer_(core),
      collector_(core),
      free_space_(core, lock_, packer_, collector_, errors_),
      overload_(core, lock_, free_space_, collector_, errors_),
      remote_bases_(core, lock_, packer_),
      mender_(core, lock_, collector_),
      scrubber_(core, mender_, errors_),
      patience_(kLongestWait),
      tidied_at_(core.os().now()),
      tidy_pause_(kTick),
      loans_(core, free_space_, errors_, [this](uint64_t bytes) { note_written(bytes); }) {
  if (core.options.read_only) return;
  free_space_.keep_room_for_index();
  if (!core.options.background) return;
  packing_.start(0, [this] { return background_step(); });
  syncing_.start(kTick, [this] {
    errors_.attempt("syncing", [&] { core_.contents.make_durable(); });
    errors_.attempt("syncing the index", [&] { core_.index.sync(); });
    free_space_.keep_room_for_index();
    return kTick;
  });
  scrubbing_.start(kTick, [this] {
    lower_thread_priority();
    Time pause = kLongestRestAfterFailure;
    errors_.attempt("checking", [&] {
      pause = scrubber_.step(last_write_, [&](uint64_t) {
        if (scrubbing_.is_stopping()) fail(ECANCELED, "the store is closing");
      });
    });
    return pause;
  });
  if (!core.remote_files) return;
  fetching_.start(0, [this] {
    errors_.attempt("fetching", [&] {
      fetch(core_.contents.staged(), [&] {
        if (fetching_.is_stopping()) fail(ECANCELED, "the store is closing");
      });
    });
    return kTick;
  });
}

Upkeep::~Upkeep() {
  const auto tasks = {&packing_, &syncing_, &fetching_, &scrubbing_};
  for (RepeatingTask* task : tasks) task->request_stop();
  for (RepeatingTask* task : tasks) task->stop();
  loans_.stop();
  if (core_.options.read_only) return;
  errors_.attempt("syncing", [&] { core_.contents.make_durable(); });
  free_space_.keep_room_for_index();
}

void Upkeep::note_written(uint64_t bytes) {
  if (bytes > kLargestLogWrite) last_write_ = core_.os().now();
  overload_.admit(bytes);
}

void Upkeep::admit(uint64_t bytes) {
  note_written(bytes);
  free_space_.admit(bytes);
}

void Upkeep::wake() {
  packing_.wake();
  free_space_.review_soon();  // The backlog has grown.
}

std::vector<std::string> Upkeep::errors() {
  std::vector<std::string> messages;
  for (const Error& error : packer_.failures(core_.contents.staged())) {
    messages.emplace_back(error.what());
  }
  std::ranges::move(errors_.all(), std::back_inserter(messages));
  return messages;
}

bool Upkeep::is_quiet() const {
  return std::abs(core_.os().now() - last_write_) >= kQuietBeforePacking;
}

bool Upkeep::wait_for_quiet() {
  const Time since_last = std::abs(core_.os().now() - packed_at_);
  if (since_last < kTick) {
    uint64_t backlog = 0;
    errors_.attempt("measuring the backlog",
                    [&] { backlog = content_table::closed_staged_size(*core_.index.read()); });
    if (backlog < kSmallBacklog && !packing_.rest(kTick - since_last)) return false;
  }
  for (; patience_ > 0 && !is_quiet() && !overload_.is_on(); patience_ -= kQuietBeforePacking / 2) {
    if (!packing_.rest(kQuietBeforePacking / 2)) return false;
  }
  return true;
}

// Low priority is not enough: the kernel shares CPUs between sessions before it looks at threads.
void Upkeep::stand_back_for_writers() {
  while (patience_ > 0 && !lock_.has_waiters() && !overload_.is_on() &&
         std::abs(core_.os().now() - last_write_) <= kPauseStep && packing_.rest(kPauseStep)) {
    patience_ -= kPauseStep / core_.options.threads;
  }
}

// Oldest first makes the best deltas. In an overload the oldest are about to be deleted, so files
// that have a name go first, newest first, and history waits until the writers rest.
void Upkeep::pack_backlog(const std::vector<ContentId>& staged, const Heartbeat& heartbeat) {
  if (overload_.is_on()) {
    std::vector<ContentId> live(staged.rbegin(), staged.rend());
    std::erase_if(live, [&](ContentId id) {
      return content_table::named_holders(*core_.index.read(), id) == 0;
    });
    free_space_.pack(live, heartbeat, [&] { return lock_.has_waiters(); });
  }
  const auto should_stop = [&] {
    return lock_.has_waiters() || (overload_.is_on() && !is_quiet());
  };
  if (!should_stop()) free_space_.pack(staged, heartbeat, should_stop);
  overload_.end_if_caught_up();
}

Time Upkeep::background_step() {
  lower_thread_priority();
  if (!wait_for_quiet()) return kTick;
  const auto require_running = [&] {
    if (packing_.is_stopping()) fail(ECANCELED, "the store is closing");
  };
  std::vector<ContentId> staged;
  errors_.attempt("finding bases", [&] {
    staged = remote_bases_.prepare(core_.contents.staged(), require_running);
  });
  if (lock_.has_waiters()) return kPauseStep;
  BlockLock::Hold hold(lock_);
  const Heartbeat heartbeat = [&, count = hold.heartbeat()](uint64_t bytes) {
    count(bytes);
    stand_back_for_writers();
    require_running();
  };
  if (!staged.empty()) undo_casts(heartbeat);  // What is rotated away unpacked follows those files.
  errors_.attempt("packing", [&] { pack_backlog(staged, heartbeat); });
  const Time untidy_for = std::abs(core_.os().now() - tidied_at_);
  // The pass goes on after the waiter, with the patience that it has left.
  if (lock_.has_waiters() && untidy_for < kLongestWait) return kPauseStep;
  patience_ = kLongestWait;
  if (!staged.empty()) packed_at_ = core_.os().now();
  if (untidy_for < tidy_pause_) return kTick;
  // A collection that keeps failing would otherwise rewrite the same blocks every second.
  const bool is_tidy = errors_.attempt("collecting", [&] { tidy(heartbeat); });
  tidy_pause_ = is_tidy ? kTick : std::min(2 * tidy_pause_, kLongestRestAfterFailure);
  tidied_at_ = core_.os().now();
  return kTick;
}

void Upkeep::undo_casts(const Heartbeat& heartbeat) {
  errors_.attempt("coding kept weights", [&] { cast_undoer_.run(heartbeat); });
}

void Upkeep::tidy(const Heartbeat& heartbeat) {
  const bool is_expiry_due = next_expiry_ != 0 && core_.os().now() >= next_expiry_;
  if (core_.index.commits() == tidied_commits_ && !is_expiry_due &&
      !collector_.is_waiting_for_readers()) {
    return;
  }
  const uint64_t commits = core_.index.commits();
  undo_casts(heartbeat);
  next_expiry_ = expire_history(core_);
  collector_.collect(Collector::Effort::routine, heartbeat);
  core_.index.trim();
  // What this changed is looked at once more, which finds nothing and so ends it.
  tidied_commits_ = commits;
}

// It runs without the block lock, so that a slow remote holds up no other file.
void Upkeep::fetch(const std::vector<ContentId>& staged, const std::function<void()>& check) {
  packer_.fetch(staged, [&](uint64_t bytes) {
    check();
    free_space_.admit(bytes);
  });
}

void Upkeep::pack_now(const std::vector<ContentId>& staged, const Progress& progress,
                      const std::function<void(const Heartbeat&)>& then) {
  uint64_t total = 0;
  for (const ContentId id : staged) total += content_table::size(*core_.index.read(), id);
  packer_.forget_failures(staged);
  const auto check = [&] {
    if (progress) progress(0, total);
  };
  fetch(staged, check);
  const std::vector<ContentId> ready = remote_bases_.prepare(staged, check);
  BlockLock::Hold hold(lock_, progress, total);
  undo_casts(hold.heartbeat());
  free_space_.pack(ready, hold.heartbeat());
  undo_casts(hold.heartbeat());
  overload_.end_if_caught_up();
  then(hold.heartbeat());
  if (packer_.failures(staged).empty()) return;
  for (const ContentId id : staged) {
    for (const Error& error : packer_.failures({id})) {
      // Nothing will mend an old version, and it must not fail every sync until it expires.
      if (!error.is_unreadable() || content_table::named_holders(*core_.index.read(), id) > 0)
        throw Error(error);
    }
  }
}

void Upkeep::sync(const Progress& progress) {
  if (core_.options.read_only) return;
  pack_now(core_.contents.staged(), progress, [&](const Heartbeat& heartbeat) {
    core_.contents.make_durable();
    errors_.attempt("collecting", [&] {
      expire_history(core_);
      collector_.collect(Collector::Effort::quick, heartbeat);
    });
    core_.index.trim();
    free_space_.keep_room_for_index();
  });
}

void Upkeep::pack(std::vector<ContentId> contents, const Progress& progress) {
  if (core_.options.read_only) return;
  // A push must not send them as casts.
  const bool has_kept_weights = std::ranges::any_of(
      content_table::kept_weights(*core_.index.read()),
      [&](const auto& kept) { return std::ranges::count(contents, kept.content) > 0; });
  // An edit takes over the blocks of the version beneath it, so that goes first.
  std::set<ContentId> staged;
  while (!contents.empty()) {
    const ContentId id = contents.back();
    contents.pop_back();
    const auto row = content_table::staged_row(*core_.index.read(), id);
    if (row && staged.insert(id).second) contents.push_back(row->parent);
  }
  if (staged.empty() && !has_kept_weights) return;
  contents.assign(staged.begin(), staged.end());
  const std::shared_ptr<void> insisting = packer_.insist_on(contents);
  pack_now(contents, progress, [](const Heartbeat&) {});
}

void Upkeep::collect(bool drop_history, const Progress& progress) {
  if (core_.options.read_only) fail(EROFS, "the store is open read-only");
  BlockLock::Hold hold(lock_, progress, core_.os().disk_usage(core_.folder.path()));
  const auto clear = [&](Collector::Effort effort) {
    expire_history(core_);
    if (drop_history) shed_history(core_, true);
    collector_.collect(effort, hold.heartbeat());
  };
  // What is still staged may be garbage already, and needs room if it is not.
  errors_.attempt("collecting", [&] { clear(Collector::Effort::routine); });
  const std::vector<ContentId> staged = core_.contents.staged();
  packer_.forget_failures(staged);
  free_space_.pack(staged, hold.heartbeat());
  undo_casts(hold.heartbeat());
  clear(Collector::Effort::thorough);
  // First for the files that are about to be cut, and then for a journal that is written anew.
  free_space_.keep_room_for_index();
  core_.index.trim();
  if (drop_history) core_.index.compact();
  free_space_.keep_room_for_index();
}

}  // namespace ckptfs
