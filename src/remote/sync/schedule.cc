#include "remote/sync/schedule.h"

#include <algorithm>

#include "base/text.h"
#include "checkpoint/names.h"

namespace ckptfs::remote {
namespace {

constexpr Time kSettles = 2 * kSecond;
// A folder that has been deleted may be about to be saved again.
constexpr Time kRemovalSettles = 4 * kSecond;
// For a save that has paused with a file open, or has replaced only some of a tag's files.
constexpr Time kPausedSaveSettles = 30 * kSecond;
// A path that changes twice within this time may never be left alone.
constexpr Time kRestlessWithin = 5 * kSecond;
constexpr Time kLongestRestlessWait = 6 * kSecond;

Time last_change_of(Store& store, const Outgoing& change) {
  const FeedEntry& entry = change.unsent->entry;
  const Time recorded = std::max(entry.time, entry.revised);
  try {
    return change.is_open ? std::max(recorded, store.attributes(entry.ino).mtime) : recorded;
  } catch (const Error& error) {
    if (error.code() != ENOENT) throw;
    return recorded;
  }
}

// Whether the tag ends some of the remote's files of state there, and has not yet replaced them
// all.
bool is_half_replaced(const Merged& merged, const OutgoingTag& tag) {
  size_t listed = 0;
  size_t ended = 0;
  for (const auto& [path, node] : entries_below(merged.catalog->folder().nodes(), tag.path)) {
    if (node.is_folder() || node.op->writer != tag.changes[0].op().writer ||
        !checkpoint::is_state_name(base_name(path)) || checkpoint::names_a_tag(base_name(path))) {
      continue;
    }
    if (tag.path.empty() && !parent_path(path).empty()) continue;
    ++listed;
    ended += merged.folder->fate_of(node.op->key).state != SharedFolder::State::live ? 1 : 0;
  }
  const auto written = static_cast<size_t>(std::ranges::count_if(
      tag.changes, [](const Outgoing& one) { return one.is_live && one.is_state(); }));
  return ended > 0 && written < listed && std::ranges::any_of(tag.changes, &Outgoing::is_live);
}

// In a folder that is rewritten over and over, the longest pause is the one between two saves.
Time longest_pause_in(const OutgoingTag& tag) {
  Time longest = 0;
  Time last = 0;
  for (const Outgoing& change : tag.changes) {
    if (!change.is_live || !change.is_state()) continue;
    if (last != 0) longest = std::max(longest, change.op().time - last);
    last = std::max(last, change.op().saved);
  }
  return longest;
}

}  // namespace

void Schedule::note(const Outgoing& change) {
  Sighting& seen = sightings_[change.path];
  if (seen.first == 0) seen.first = now_;
  seen.last = now_;
  if (!change.is_live || std::exchange(seen.key, change.op().key) == change.op().key) return;
  ++seen.versions;
  if (now_ - std::exchange(seen.changed, now_) < kRestlessWithin) seen.rewritten = now_;
}

bool Schedule::is_restless(const std::string& path) const {
  const auto seen = sightings_.find(path);
  return seen != sightings_.end() && now_ - seen->second.rewritten < kRestlessWithin;
}

Time Schedule::waited(const OutgoingTag& tag) const {
  Time first = now_;
  for (const Outgoing& change : tag.changes)
    first = std::min(first, sightings_.at(change.path).first);
  return now_ - first;
}

bool Schedule::is_file_due(Store& store, const OutgoingTag& tag) const {
  const Outgoing& last = tag.changes.back();
  // Caught in the middle of a rewrite, it is better sent a moment later.
  const bool is_caught =
      last.is_open && is_restless(last.path) && waited(tag) < kLongestRestlessWait;
  const Operation* sent = last.unsent->sent;
  const bool is_idle = last.is_open && sent != nullptr &&
                       last_change_of(store, last) <= std::max(sent->mtime, sent->revised);
  return waited(tag) >= kSettles && !is_caught && !is_idle;
}

bool Schedule::is_folder_due(Store& store, const Merged& merged, const OutgoingTag& tag,
                             Time next_begun) const {
  Time last = 0;
  bool is_saving = false;
  bool is_rewritten = false;
  bool is_lapped = false;
  for (const Outgoing& change : tag.changes) {
    last = std::max(last, last_change_of(store, change));
    is_saving |= change.is_open;
    is_rewritten |= change.is_live && is_restless(change.path);
    is_lapped |= sightings_.at(change.path).versions > 1;
  }
  // The feed's time runs ahead of this clock once it has met a faster one.
  Time last_seen = 0;
  for (const Outgoing& change : tag.changes)
    last_seen = std::max(last_seen, sightings_.at(change.path).changed);
  const Time quiet = last <= now_ ? now_ - last : std::min(waited(tag), now_ - last_seen);
  if (is_saving) return quiet >= kPausedSaveSettles && waited(tag) >= kPausedSaveSettles;
  if (next_begun > last && tag.has_live_state()) return true;
  // Once a file has been replaced twice, those that have not been are no part of its saves.
  if (is_rewritten && waited(tag) >= kSettles && (is_lapped || !is_half_replaced(merged, tag))) {
    if (quiet >= longest_pause_in(tag) || waited(tag) >= kLongestRestlessWait) return true;
  }
  if (tag.is_removal()) return quiet >= kRemovalSettles;
  if (quiet < kSettles) {
    // New files may keep coming, as in a folder of samples.
    return !tag.has_live_state() && waited(tag) >= kLongestRestlessWait &&
           !checkpoint::names_a_tag(base_name(tag.path)) && !is_half_replaced(merged, tag);
  }
  return quiet >= kPausedSaveSettles || !is_half_replaced(merged, tag);
}

Schedule::Choice Schedule::choose(Store& store, const Merged& merged) {
  now_ = store.now();
  std::vector<OutgoingTag> tags = outgoing_tags(store, merged, "", [&](const Outgoing& change) {
    return !change.is_state() && (change.is_open || is_restless(change.path));
  });
  std::map<std::string_view, Time> last_begun;  // of the saves in each folder
  for (const OutgoingTag& tag : tags) {
    for (const Outgoing& change : tag.changes) note(change);
    if (tag.has_live_state() && checkpoint::is_step_name(base_name(tag.path)))
      last_begun[parent_path(tag.path)] = tag.begun();
  }
  std::vector<bool> is_due;
  for (const OutgoingTag& tag : tags) {
    const Time next =
        checkpoint::is_step_name(base_name(tag.path)) ? last_begun[parent_path(tag.path)] : 0;
    is_due.push_back(tag.kind == OutgoingTag::Kind::folder ? is_folder_due(store, merged, tag, next)
                                                           : is_file_due(store, tag));
  }
  Choice choice;
  for (size_t i = 0; i < tags.size(); ++i) {
    for (const Outgoing& change : tags[i].changes) {
      if (!is_due[i]) continue;
      sightings_[change.path].first = 0;
      sightings_[change.path].versions = 0;
    }
    (is_due[i] ? choice.due : choice.later).push_back(std::move(tags[i]));
  }
  std::erase_if(sightings_,
                [&](const auto& seen) { return now_ - seen.second.last > 2 * kRestlessWithin; });
  const auto newest =
      std::find_if(choice.due.rbegin(), choice.due.rend(), [](const OutgoingTag& tag) {
        return tag.has_live_state() && without_history(tag.path) == tag.path;
      });
  if (newest != choice.due.rend())
    std::rotate(choice.due.begin(), newest.base() - 1, newest.base());
  return choice;
}

}  // namespace ckptfs::remote
