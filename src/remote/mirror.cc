#include "remote/mirror.h"

#include <algorithm>

#include "base/log.h"
#include "base/subpath.h"
#include "base/text.h"
#include "ops/checkpoint_names.h"
#include "ops/checkpoints.h"
#include "remote/incoming.h"
#include "store/store.h"

namespace ckptfs::remote {
namespace {

constexpr Time kFollowPeriod = 3 * kSecond;
constexpr Time kPushPeriod = kSecond / 2;
constexpr Time kLongestMirrorPause = 30 * kSecond;
// No trainer says when a save is over. A tag that lacks files by its framework's rules may be one
// node's share, so it goes too, but later.
constexpr Time kCompleteTagSettles = 2 * kSecond;
constexpr Time kOtherTagSettles = 10 * kSecond;
constexpr Time kTemporaryNameSettles = 60 * kSecond;

bool is_complete_checkpoint(Tree& tree, const std::string& path) {
  bool is_complete = false;
  try {
    ops::visit_checkpoints(tree, std::string(parent_path(path)), ops::Newest::by_time,
                           [&](const ops::Checkpoint& found) {
                             is_complete = found.path == path && found.why_incomplete.empty();
                             return found.path != path;
                           });
  } catch (const Error&) {
    return false;
  }
  return is_complete;
}

bool has_temporary_name(const LocalEntry& local) {
  return std::ranges::any_of(split(local.entry.path, '/'), [](std::string_view name) {
    return ops::is_safetensors_temporary(name) || ops::final_name_of(name);
  });
}

bool has_settled(Tree& tree, const OutgoingTag& tag) {
  const Time age = std::abs(tree.store().os().now() - tag.last_change);
  if (std::ranges::any_of(tag.changed, has_temporary_name)) return age >= kTemporaryNameSettles;
  if (age < kCompleteTagSettles || age >= kOtherTagSettles) return age >= kOtherTagSettles;
  if (tag.is_checkpoint) return is_complete_checkpoint(tree, tag.path);
  return std::ranges::none_of(tag.changed, [](const LocalEntry& local) {
    return ops::is_log_file_name(base_name(local.entry.path));
  });
}

// Among loose files, one that never rests must not hold back the others.
bool keep_rested_files(Tree& tree, OutgoingTag& loose) {
  const Time now = tree.store().os().now();
  std::erase_if(loose.changed, [&](const LocalEntry& local) {
    const Time rest = has_temporary_name(local) ? kTemporaryNameSettles : kOtherTagSettles;
    return std::abs(now - local.inode.ctime) < rest;
  });
  return !loose.changed.empty();
}

}  // namespace

Mirror::Mirror(Tree& tree, const std::string& url, bool pushes)
    : tree_(tree), remote_(Remotes::of(tree).remote_at(url)), pushes_(pushes) {
  const bool has_met = !ledger::agreements(*tree.store().index.read(), remote_.id()).empty();
  try {
    // A remote that was there and is gone is more likely a disk that is not mounted.
    remote_.connect(pushes && !has_met);
    follow();
  } catch (const Error& error) {
    const bool is_away = error.code() == EREMOTEIO || (pushes && error.code() == ENOENT);
    if (!is_away || !has_met) throw;
    note_errors("listing", {fmt::format("listing {}: {}", url, error.what())});
  }
  Remotes::of(tree).mirror = this;
}

Mirror::~Mirror() {
  stop();
  Remotes::of(tree_).mirror = nullptr;
}

void Mirror::start(Announce announce) {
  announce_ = std::move(announce);
  threads_.emplace_back([this] { repeat("listing", kFollowPeriod, [this] { follow(); }); });
  if (!pushes_) return;
  threads_.emplace_back([this] { repeat("pushing to", kPushPeriod, [this] { push_settled(); }); });
}

void Mirror::stop() {
  {
    const std::lock_guard lock(mutex_);
    is_stopping_ = true;
  }
  stopping_.notify_all();
  remote_.cancel();
  threads_.clear();
  remote_.remove_left_locks();
}

void Mirror::repeat(const std::string& activity, Time period, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  for (Time pause = period;;) {
    std::unique_lock lock(mutex_);
    if (stopping_.wait_for(lock, std::chrono::nanoseconds(pause), [&] { return is_stopping_; }))
      return;
    lock.unlock();
    const auto start = Clock::now();
    try {
      work();
      note_errors(activity, {});
      // A large store takes long to look through.
      pause = std::clamp<Time>(4 * std::chrono::nanoseconds(Clock::now() - start).count(), period,
                               2 * kFollowPeriod);
    } catch (const std::exception& failure) {
      const auto* error = dynamic_cast<const Error*>(&failure);
      if (error != nullptr && error->code() == ECANCELED) continue;
      note_errors(activity, {fmt::format("{} {}: {}", activity, remote_.url(), failure.what())});
      pause = std::min(2 * pause, kLongestMirrorPause);
    }
  }
}

void Mirror::note_errors(const std::string& activity, std::vector<std::string> messages) {
  const std::lock_guard lock(mutex_);
  for (const std::string& message : messages) {
    if (std::ranges::count(errors_[activity], message) == 0) log_error(message);
  }
  errors_[activity] = std::move(messages);
}

void Mirror::follow() {
  const std::lock_guard turn(Remotes::of(tree_).names_turn());
  const std::shared_ptr<const Catalog> catalog = remote_.refresh();
  if (catalog == followed_) return;
  const Incoming incoming =
      survey_incoming(*tree_.store().index.read(), remote_.id(), *catalog, "", Intake::follow);
  std::vector<std::string> changing = incoming.withdrawn;
  for (const IncomingTag& tag : incoming.tags) {
    for (const Arrival& arrival : tag.arrivals) changing.push_back(arrival.path);
  }
  const std::shared_ptr<void> notice = announce_ ? announce_(changing) : nullptr;
  std::vector<std::string> problems = catalog->damage();
  for (const IncomingTag& tag : incoming.tags) {
    try {
      place_arrivals(tree_, remote_, tag, Intake::follow);
    } catch (const Error& error) {
      if (error.code() != EAGAIN && error.code() != ENOTDIR && error.code() != EROFS) throw;
      problems.push_back(fmt::format("the remote's {} is not shown: {}", tag.path, error.what()));
    }
  }
  withdraw(tree_, remote_.id(), incoming.withdrawn);
  if (!incoming.has_postponed && problems.size() == catalog->damage().size()) followed_ = catalog;
  note_errors("showing", std::move(problems));
  const std::lock_guard lock(mutex_);
  conflicts_ = incoming.conflicts;
}

bool Mirror::keep_settled(std::vector<OutgoingTag>& tags) {
  bool has_waiting = false;
  std::vector<std::string> waiting_checkpoints;
  std::vector<OutgoingTag> settled;
  for (OutgoingTag& tag : tags) {
    if (tag.changed.empty()) continue;
    // A file such as `latest` must not arrive before the tag that it names.
    const auto is_inside = [&](const std::string& path) {
      return path_below(tag.path, path).has_value();
    };
    const bool is_free = tag.is_checkpoint || std::ranges::none_of(waiting_checkpoints, is_inside);
    if (is_free && has_settled(tree_, tag)) {
      settled.push_back(std::move(tag));
      continue;
    }
    has_waiting = true;
    if (tag.is_checkpoint) {
      waiting_checkpoints.push_back(tag.path);
    } else if (is_free && keep_rested_files(tree_, tag)) {
      settled.push_back(std::move(tag));
    }
  }
  tags = std::move(settled);
  return has_waiting;
}

void Mirror::push_settled() {
  const std::pair now(tree_.store().index.commits(), remote_.catalog());
  if (now == pushed_) return;
  // Looking first spares the remote a lock and two listings when nothing is due.
  Outgoing outgoing = survey_outgoing(tree_, remote_.id(), now.second.get(), "");
  const bool has_waiting = keep_settled(outgoing.tags);
  if (outgoing.tags.empty()) {
    if (!has_waiting) pushed_ = now;
    return;
  }
  const PushReport report = push(
      tree_, remote_, {.choose = [this](std::vector<OutgoingTag>& tags) { keep_settled(tags); }});
  for (const std::string& tag : report.tags) {
    log_info(fmt::format("pushed {} to {}", tag.empty() ? "." : tag, remote_.url()));
  }
  if (report.failed.empty()) return;
  fail(EIO, "{}: {}", report.failed.front().path, report.failed.front().reason);
}

PushReport Mirror::flush(const Progress& progress) {
  const auto is_unchanged = [](const OutgoingTag& tag) { return tag.changed.empty(); };
  Outgoing outgoing = survey_outgoing(tree_, remote_.id(), remote_.catalog().get(), "");
  if (std::ranges::all_of(outgoing.tags, is_unchanged)) return {.held = std::move(outgoing.held)};
  // Its own, so that cancelling it stops no read.
  Remote own(address_of(remote_.url()), remote_.cache());
  PushReport report = push(
      tree_, own,
      {.choose = [&](auto& tags) { std::erase_if(tags, is_unchanged); }, .progress = progress});
  remote_.refresh();
  return report;
}

MirrorStatus Mirror::status() {
  MirrorStatus status{.url = remote_.url(),
                      .pushes = pushes_,
                      .fetched_bytes = remote_.bytes_fetched(),
                      .sent_bytes = remote_.bytes_sent()};
  const auto catalog = remote_.catalog();
  Outgoing outgoing;
  try {
    outgoing = survey_outgoing(tree_, remote_.id(), catalog.get(), "");
  } catch (const Error& error) {
    // An outage is when this is asked most.
    if (error.code() != EREMOTEIO) throw;
    outgoing = survey_outgoing(tree_, remote_.id(), catalog.get(), "", Grouping::by_folder);
  }
  status.unpushed = std::move(outgoing.held);
  for (const OutgoingTag& tag : outgoing.tags) {
    if (!tag.changed.empty()) status.unpushed.push_back({tag.path, tag.changed_bytes()});
  }
  std::ranges::sort(status.unpushed, natural_less, &Unpushed::path);
  const std::lock_guard lock(mutex_);
  status.conflicts = conflicts_;
  for (const auto& [activity, messages] : errors_) {
    status.errors.insert(status.errors.end(), messages.begin(), messages.end());
  }
  return status;
}

}  // namespace ckptfs::remote
