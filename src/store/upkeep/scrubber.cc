#include "store/upkeep/scrubber.h"

#include <algorithm>
#include <random>

#include "store/health/suspects.h"

namespace ckptfs {
namespace {

constexpr Time kQuietBeforeScrubbing = 30 * kSecond;
constexpr uint64_t kScrubbedBytesPerSecond = 16 * kMiB;
// Passes come often at first, since most mounts last no longer than a job, and then ever less so.
constexpr Time kFirstRest = 60 * kSecond;
constexpr Time kLongestRest = kSecond * 3600 * 24 * 7;
constexpr Time kLongestRestBeforeRetry = 3600 * kSecond;

}  // namespace

Scrubber::Scrubber(Core& core, Mender& mender, ErrorList& errors)
    : core_(core),
      mender_(mender),
      errors_(errors),
      last_read_(core.os().now()),
      rest_(kFirstRest) {}

Time Scrubber::step(Time last_write, const Heartbeat& heartbeat) {
  if (!std::exchange(has_started_, true)) {
    revisit_suspects(core_);
    without_parity_ = packs_missing_from(core_, core_.folder.parities());
  }
  for (const PackId pack : mender_.damaged_packs()) {
    if (is_due(pack)) mend(pack, heartbeat);
  }
  report();
  const Time now = core_.os().now();
  if (const uint64_t decoded = core_.cache.blocks_decoded(); decoded != blocks_decoded_) {
    blocks_decoded_ = decoded;
    last_read_ = now;
  }
  if (!without_parity_.empty() && std::abs(now - last_write) >= kSecond) {
    const PackId pack = without_parity_.back();
    without_parity_.pop_back();
    // Until then the pack has no protection, so this goes faster than a pass.
    return mend(pack, heartbeat) / 8;
  }
  if (std::abs(now - std::max(last_write, last_read_)) >= kQuietBeforeScrubbing &&
      now >= next_step_) {
    const Time pause = scrub(heartbeat);
    next_step_ = now + pause;
    return std::min(pause, kSecond);
  }
  return kSecond;
}

bool Scrubber::is_due(PackId pack) const {
  return !failed_.contains(pack) || core_.os().now() >= failed_.at(pack).at;
}

// Returns how long the reading of the pack should take.
Time Scrubber::mend(PackId pack, const Heartbeat& heartbeat) {
  const uint64_t size = core_.os().disk_usage(core_.folder.pack(pack));
  std::string reason = "`ckptfs verify` names the files";
  bool is_sound = false;
  try {
    std::vector<std::string> repairs;
    is_sound = mender_.mend(pack, core_.fetch_block, heartbeat, repairs);
  } catch (const Error& error) {
    if (error.code() == ECANCELED) throw;
    reason = error.what();
  }
  if (is_sound) {
    failed_.erase(pack);
  } else {
    Retry& retry = failed_[pack];
    retry.pause = std::clamp(2 * retry.pause, 5 * kSecond, kLongestRestBeforeRetry);
    retry.at = core_.os().now() + retry.pause;
    retry.reason = reason;
  }
  return kSecond / 100 + static_cast<Time>(size * kSecond / kScrubbedBytesPerSecond);
}

Time Scrubber::scrub(const Heartbeat& heartbeat) {
  if (unchecked_.empty()) {
    unchecked_ = pack_table::sealed(*core_.index.read());
    // So that mounts which end before a pass does cover different packs.
    std::ranges::shuffle(unchecked_, std::mt19937_64(core_.os().now()));
  }
  Time pause = 0;
  if (!unchecked_.empty()) {
    pause = mend(unchecked_.back(), heartbeat);
    unchecked_.pop_back();
  }
  if (!unchecked_.empty()) return pause;
  end_pass();
  return std::exchange(rest_, std::min(2 * rest_, kLongestRest));
}

void Scrubber::end_pass() {
  errors_.attempt("checking the index", [&] {
    if (const auto problem = core_.index.check_database()) fail_damaged("{}", *problem);
    if (!core_.index.check_journal(true)) core_.repairs.add("wrote the journal anew");
  });
}

void Scrubber::report() {
  std::erase_if(failed_, [&](const auto& failure) {
    return !pack_table::is_sealed(*core_.index.read(), failure.first);
  });
  std::vector<std::string> messages;
  messages.reserve(failed_.size());
  for (const auto& [pack, retry] : failed_) {
    messages.push_back(fmt::format("{} is damaged or has no parity, and cannot be mended now: {}",
                                   core_.folder.pack(pack), retry.reason));
  }
  errors_.set("mending", std::move(messages));
}

}  // namespace ckptfs
