#include "remote/sync/mirror.h"

#include <algorithm>

#include "base/log.h"
#include "base/subpath.h"
#include "base/text.h"
#include "remote/remotes.h"
#include "remote/sync/repair.h"

namespace ckptfs::remote {
namespace {

constexpr Time kFollowPeriod = 2 * kSecond;
constexpr Time kPushPeriod = kSecond / 4;
constexpr Time kLongestBusyPause = 3 * kSecond;
constexpr Time kLongestMirrorPause = 30 * kSecond;
constexpr Time kTimeForSaves = 2 * kSecond;

}  // namespace

Mirror::Mirror(Tree& tree, const std::string& url, bool pushes)
    : tree_(tree), remote_(Remotes::of(tree).remote_at(url)), log_(remote_), pushes_(pushes) {
  try {
    follow();
  } catch (const Error& error) {
    const bool is_away = error.code() == EREMOTEIO || (pushes && error.code() == ENOENT);
    if (!is_away || !known_id()) throw;
    errors_.set("listing " + url, {fmt::format("listing {}: {}", url, error.what())});
  }
  Remotes::of(tree).set_mirror(this);
}

Mirror::~Mirror() {
  stop();
  Remotes::of(tree_).set_mirror(nullptr);
}

std::optional<uint64_t> Mirror::known_id() const {
  for (const KnownRemote& known : tree_.store().read().known_remotes()) {
    if (known.url == url() || (known.url.empty() && known.id == remote_.url_key())) return known.id;
  }
  return std::nullopt;
}

void Mirror::connect() {
  if (id_ != 0) return;
  // A remote that was there and is gone is more likely a disk that is not mounted.
  const bool has_met = known_id().has_value();
  if (remote_.connect(pushes_ && !has_met)) has_created_remote_ = true;
  const uint64_t id = id_of(tree_.store(), remote_);
  if (has_met &&
      std::ranges::count(tree_.store().read().known_remotes(), id, &KnownRemote::id) == 0) {
    fail(
        ESTALE,
        "{0} is not the remote that this store has met there. Check the endpoint, or that its disk "
        "is mounted; if it is meant to be new, run `ckptfs push` or `ckptfs pull` with it once",
        url());
  }
  remember(tree_, {id, url()});
  id_ = id;
}

void Mirror::start(const std::function<void()>& before_push) {
  subscription_ = tree_.changes().subscribe(
      [this](auto) { has_changes_to_push_ = has_changes_to_follow_ = true; });
  repeat(following_, "listing " + url(), kFollowPeriod, [this] { follow(); });
  if (pushes_)
    repeat(pushing_, "pushing to " + url(), kPushPeriod, [this, before_push] {
      before_push();
      push_due();
      write_back_mended(tree_.store(), remote_);
    });
}

void Mirror::stop() {
  following_.request_stop();
  pushing_.request_stop();
  remote_.cancel();
  following_.stop();
  pushing_.stop();
  remote_.remove_left_locks();
}

void Mirror::repeat(RepeatingTask& task, const std::string& activity, Time period,
                    const std::function<void()>& work) {
  task.start(period, [this, activity, period, work, pause = period]() mutable {
    const Time start = thread_cpu_time();
    if (!errors_.attempt(activity, work)) return pause = std::min(2 * pause, kLongestMirrorPause);
    // A long history takes a while to go through, and must not keep a core busy.
    return pause = std::clamp(4 * (thread_cpu_time() - start), period, kLongestBusyPause);
  });
}

std::shared_ptr<const Merged> Mirror::merge() {
  return std::make_shared<const Merged>(tree_.store(), id_, url(), log_.catalog());
}

void Mirror::follow() {
  connect();
  const std::shared_ptr<const Catalog> catalog = log_.refresh();
  errors_.set("showing", catalog->damage());
  const std::string remark = clock_remark(remote_, *catalog, tree_.store().now());
  errors_.set("clock", remark.empty() ? std::vector<std::string>() : std::vector{remark});
  Remotes::of(tree_).change_names_alone([&] {
    if (must_recheck_.exchange(false)) followed_ = nullptr;
    const bool has_changes = has_changes_to_follow_.exchange(false);
    if (followed_ && followed_->catalog == catalog && !(has_changes && !waiting_.empty())) return;
    const std::shared_ptr<const Merged> merged = merge();
    Paths paths = followed_ ? paths_changed(tree_.store(), *followed_, *merged)
                            : paths_under(tree_.store(), *merged, "");
    paths.insert(waiting_.begin(), waiting_.end());
    waiting_ = take_in(tree_, *merged, paths);
    followed_ = merged;
  });
}

void Mirror::push_due() {
  if (!log_.catalog()) return;
  Remotes::of(tree_).push_alone(
      [&] {
        if (has_changes_to_push_.exchange(false) ||
            (unpushed_ && unpushed_->catalog != log_.catalog()))
          unpushed_ = nullptr;
        if (!unpushed_) unpushed_ = merge();
        Schedule::Choice choice = schedule_.choose(tree_.store(), *unpushed_);
        if (choice.due.empty() && choice.later.empty()) failed_.lock()->clear();
        if (choice.due.empty()) return;
        const PushReport report =
            send_tags(tree_, remote_, log_, *unpushed_, std::move(choice.due),
                      {.later = choice.later, .time_for_saves = kTimeForSaves});
        for (const std::string& tag : report.tags) {
          // Logs go every few seconds for as long as a job runs.
          if (report.unfinished.size() < report.files)
            log_info(fmt::format("pushed {} to {}", tag.empty() ? "." : tag, url()));
        }
        *failed_.lock() = report.failed;
        if (!report.failed.empty())
          fail(EIO, "{}: {}", report.failed[0].path, report.failed[0].reason);
      },
      [&] { remote_.require_uncancelled(); });
}

PushReport Mirror::flush(const Progress& progress) {
  // With nothing to send, an outage is no failure.
  if (id_ != 0 && log_.catalog() && outgoing_tags(tree_.store(), *merge(), "").empty()) return {};
  // Its own, so that cancelling it stops no read.
  Remote own(address_of(url()), remote_.cache());
  try {
    connect();
  } catch (const Error&) {
    const auto is_held = [&](const FeedEntry& entry) {
      return entry.holder == known_id() || entry.source == known_id();
    };
    if (std::ranges::all_of(tree_.store().read().feed(0), is_held)) return {};
    throw;
  }
  remote_.connect(false);
  PushReport report =
      push(tree_, own, {.creates_remote = false, .mends = false, .progress = progress});
  *failed_.lock() = report.failed;
  errors_.attempt("listing " + url(), [&] { follow(); });
  return report;
}

MirrorStatus Mirror::status() {
  MirrorStatus status{.url = url(),
                      .pushes = pushes_,
                      .errors = errors_.all(),
                      .fetched_bytes = remote_.bytes_fetched(),
                      .sent_bytes = remote_.bytes_sent()};
  const std::shared_ptr<const Catalog> catalog = log_.catalog();
  const uint64_t id = id_ != 0 ? id_.load() : known_id().value_or(0);
  const Merged merged(
      tree_.store(), id, url(),
      catalog ? catalog
              : std::make_shared<const Catalog>(Catalog::Records(), std::vector<std::string>()));
  status.conflicts = merged.folder->conflicts_under("");
  const std::vector<Unpushed> failed = *failed_.lock();
  for (OutgoingTag& tag : outgoing_tags(tree_.store(), merged, "")) {
    // Before the remote has been reached, the store's own notes are all there is to go by.
    if (!catalog)
      std::erase_if(tag.changes,
                    [&](const Outgoing& one) { return one.unsent->entry.holder == id; });
    std::erase_if(tag.changes, [&](const Outgoing& one) { return one.is_set_aside(); });
    if (tag.changes.empty()) continue;
    Unpushed& one = status.unpushed.emplace_back(Unpushed{tag.path, tag.bytes()});
    if (std::ranges::any_of(tag.changes, &Outgoing::is_open)) one.reason = "it is being written";
    if (tag.is_removal()) one.reason = "it has been deleted here";
    for (const Unpushed& failure : failed) {
      if (path_below(tag.path, failure.path)) one.reason = failure.reason;
    }
  }
  std::ranges::sort(status.unpushed, natural_less, &Unpushed::path);
  return status;
}

}  // namespace ckptfs::remote
