#include "ops/host/watch.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/subpath.h"
#include "base/text.h"
#include "base/timespec.h"
#include "checkpoint/latest.h"
#include "checkpoint/names.h"
#include "ops/host/plain_folder.h"
#include "ops/host/writers.h"

namespace ckptfs::ops {
namespace {

// A writer that marks no end may pause between two files.
constexpr std::chrono::seconds kWatchedSaveSettles{2};
constexpr std::chrono::seconds kPartlyChangedSaveSettles{30};
constexpr std::chrono::seconds kPauseAfterRefusal{10};
constexpr uint64_t kLargestSideFile = 64 * kMiB;

// As a writer leaves a file whose length it set in advance.
bool ends_in_a_hole(const std::string& path, uint64_t size) {
  const uint64_t tail = std::min(256 * kKiB, size / 4);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && tail > 0 && lseek(file.get(), static_cast<off_t>(size - tail), SEEK_DATA) < 0 &&
         errno == ENXIO;
}

}  // namespace

Watcher::Watcher(Tree& tree, std::string folder, std::string destination, Reports reports)
    : folder_(std::move(folder)),
      copy_(tree, folder_, std::move(destination)),
      reports_(std::move(reports)) {}

// Logs change all the time, and are no part of any save.
void Watcher::list(const std::string& below, Stamps& stamps) {
  const std::string folder = join_path(folder_, below);
  if (!items_.contains(below) && !checkpoint::plainly_names_a_tag(base_name(below)))
    notices_.watch(folder);
  std::error_code error;
  for (std::filesystem::directory_iterator next(folder, error); !error && next != end(next);
       next.increment(error)) {
    const std::string name = next->path().filename();
    struct stat status{};
    if (checkpoint::is_log_file_name(name) || lstat(next->path().c_str(), &status) != 0) continue;
    if (S_ISDIR(status.st_mode)) {
      if (!checkpoint::is_log_folder_name(name) && !name.starts_with('.') && name != "lost+found")
        list(join_path(below, name), stamps);
    } else if (S_ISLNK(status.st_mode)) {
      std::error_code gone;
      stamps[join_path(below, name)] = {
          .type = S_IFLNK, .target = std::filesystem::read_symlink(next->path(), gone)};
    } else if (S_ISREG(status.st_mode)) {
      stamps[join_path(below, name)] = {S_IFREG, static_cast<uint64_t>(status.st_size),
                                        time_of(status.st_mtim)};
    }
  }
  if (error && error.value() != ENOENT)
    fail(error.value(), "cannot read {}: {}", folder, error.message());
}

bool Watcher::has_changed_since_listing(const std::string& path, const Item& item) {
  Stamps now;
  list("", now);
  std::erase_if(now, [&](const auto& file) {
    return !item.stamps.contains(file.first) && !path_below(path, file.first);
  });
  return now != item.stamps;
}

void Watcher::note_rewritten(const std::string& path, Item& item) {
  // The judging may have seen a later state than the listing.
  if (!item.is_half_new || item.is_noted || !item.obstacle.empty() ||
      has_changed_since_listing(path, item))
    return;
  for (const auto& [file, stamp] : copy_.newer_state(item.stamps))
    rewritten_[path][file].insert(stamp.mtime);
  item.is_noted = true;
}

// The files' times tell, since this thread may have been busy in between.
bool Watcher::has_come_round(const std::string& path, const Stamps& stamps) const {
  const auto noted = rewritten_.find(path);
  if (noted == rewritten_.end()) return false;
  const Stamps newer = copy_.newer_state(stamps);
  std::vector<checkpoint::OverwrittenFile> files;
  for (const auto& [file, stamp] : newer) {
    files.push_back({.path = file, .now = stamp.mtime});
    const auto versions = noted->second.find(file);
    if (versions == noted->second.end()) continue;
    for (const Time time : versions->second) {
      if (std::chrono::abs(std::chrono::nanoseconds(stamp.mtime - time)) >= kWatchedSaveSettles)
        files.back().before = time;
    }
  }
  // One that was deleted may be yet to follow.
  for (const auto& [file, versions] : noted->second) {
    if (!newer.contains(file)) files.push_back({.path = file, .now = *versions.rbegin()});
  }
  return checkpoint::has_come_round(files);
}

void Watcher::update_item(const std::string& path, bool is_tag, Stamps stamps,
                          PlainFolder& listed) {
  const auto [place, is_new] = items_.try_emplace(path);
  Item& item = place->second;
  item.is_tag = is_tag;
  if (!is_new && item.stamps == stamps) {
    item.quiet = listed_at_ - item.changed;
    return;
  }
  const auto is_known = [&](const auto& file) {
    const auto known = item.stamps.find(file.first);
    return known != item.stamps.end() && known->second == file.second;
  };
  const bool has_only_lost =
      !is_new && std::ranges::all_of(stamps, is_known) &&
      std::ranges::any_of(item.stamps, [&](const auto& file) {
        return !stamps.contains(file.first) && !is_temporary_path(file.first);
      });
  // What was thinned in the store must not get its state back at each start.
  item.is_taken = copy_.has(stamps) || (is_new && copy_.has_thinned(path, stamps));
  item.was_ever_taken |= item.is_taken && !stamps.empty();
  const checkpoint::Overwrite progress = copy_.progress_of_overwrite(path, stamps, last_stamps_);
  const bool may_be_whole =
      progress == checkpoint::Overwrite::doubtful ||
      (progress == checkpoint::Overwrite::reduced && listed.has_end_marker(path));
  item.is_half_new =
      progress != checkpoint::Overwrite::whole && !(may_be_whole && has_come_round(path, stamps));
  item.is_noted = false;
  item.has_lost_files = has_only_lost;
  item.is_set_aside = false;
  item.stamps = std::move(stamps);
  item.changed = Clock::now();
  item.not_before = {};
  item.quiet = {};
  item.obstacle.clear();
  item.has_failed = false;
}

void Watcher::update_items(const Stamps& stamps, PlainFolder& listed) {
  const std::set<std::string> tags = listed.tags();
  std::set<std::string> runs;
  for (const std::string& path : tags) {
    if (!path.empty()) runs.emplace(parent_path(path));
  }
  // Until it has its first tag, a run that holds a model looks like one itself.
  std::erase_if(items_, [&](const auto& item) { return runs.contains(item.first); });
  Stamps grouped;
  for (const std::string& run : runs) {
    const Stamps files = saved_together(stamps, run);
    const auto first =
        std::ranges::find_if(files, [&](const auto& file) { return tags.contains(file.first); });
    if (first == files.end()) continue;
    for (const auto& [path, stamp] : files) {
      if (path != first->first) items_.erase(path);
    }
    update_item(first->first, true, files, listed);
    grouped.insert(files.begin(), files.end());
  }
  for (const std::string& path : tags) {
    if (!grouped.contains(path)) update_item(path, true, part_of(stamps, path), listed);
  }
  for (const auto& [path, stamp] : stamps) {
    if (tags.contains(path) || grouped.contains(path) ||
        !runs.contains(std::string(parent_path(path))) || is_temporary_path(path))
      continue;
    if (stamp.size <= kLargestSideFile || is_state_path(path))
      update_item(path, false, {{path, stamp}}, listed);
  }
}

// A name without a number, such as `last`, is deleted only to be saved again.
bool Watcher::is_rotated(const std::string& path, const Item& gone) {
  return gone.was_ever_taken && (gone.is_tag || is_state_path(path)) &&
         base_name(path).find_first_of("0123456789") != std::string_view::npos;
}

// Whether the tree has a newer tag beside it, and training state that takes the place of its own.
// Weights that are saved as `best`, `final` or `merged` are no place to resume from.
bool Watcher::has_successor(const std::string& path, const Item& gone) const {
  const std::string series = checkpoint::place_in_series(base_name(path)).series;
  const Time written = last_written(gone.stamps);
  const bool had_optimizer = has_optimizer(gone.stamps);
  bool has_tag = false;
  bool has_state = false;
  for (const auto& [other, item] : items_) {
    if (!item.is_taken || parent_path(other) != parent_path(path) ||
        part_of(last_stamps_, other).empty() || last_written(item.stamps) < written)
      continue;
    const bool is_of_series = checkpoint::place_in_series(base_name(other)).series == series;
    if (checkpoint::is_occasional_name(base_name(other)) &&
        !(is_of_series && checkpoint::is_occasional_name(base_name(path))))
      continue;
    has_tag |= item.is_tag;
    has_state |=
        item.is_tag == gone.is_tag && (had_optimizer ? has_optimizer(item.stamps) : is_of_series);
  }
  return has_tag && has_state;
}

void Watcher::see_to_gone(const Stamps& stamps) {
  const auto is_gone = [&](const std::string& path) {
    struct stat status{};
    return part_of(stamps, path).empty() && lstat(join_path(folder_, path).c_str(), &status) != 0;
  };
  const auto report_missed = [&](const std::string& path, const std::string& obstacle) {
    reports_.remark(fmt::format("missed {}: it was removed before it could be taken in{}",
                                join_path(folder_, path),
                                obstacle.empty() ? "" : "; when last seen, " + obstacle));
  };
  std::erase_if(noticed_, [&](const std::string& path) {
    if (!items_.contains(path) && is_gone(path)) report_missed(path, "");
    return items_.contains(path) || is_gone(path);
  });
  for (auto next = items_.begin(); next != items_.end();) {
    const auto& [path, item] = *next;
    const bool follows_rotation = copy_.keeps_weights() && is_rotated(path, item);
    // Clearing the whole folder must not take the state that the run would resume from.
    if (!is_gone(path) || (follows_rotation && !has_successor(path, item))) {
      ++next;
      continue;
    }
    if (item.is_tag && !item.is_taken && !item.is_set_aside && !is_temporary_path(path))
      report_missed(path, item.obstacle);
    if (follows_rotation) copy_.remove(path);
    next = items_.erase(next);
  }
}

bool Watcher::is_pending(const Item& item) const {
  return !item.is_taken && !item.is_set_aside && Clock::now() >= item.not_before;
}

bool Watcher::has_settled(const std::string& path, const Item& item, bool has_end_marker) const {
  if (item.quiet == Clock::duration::zero()) return false;
  if (item.has_lost_files || item.is_half_new) return item.quiet >= kPartlyChangedSaveSettles;
  const checkpoint::StepName own = checkpoint::place_in_series(base_name(path));
  const auto is_next_save = [&](const auto& other) {
    if (parent_path(other.first) != parent_path(path) || other.second.changed < item.changed)
      return false;
    const checkpoint::StepName name = checkpoint::place_in_series(base_name(other.first));
    return name.series == own.series && name.steps > own.steps;
  };
  return has_end_marker || item.quiet >= kWatchedSaveSettles ||
         std::ranges::any_of(items_, is_next_save);
}

std::string Watcher::why_being_written(const Item& item) const {
  WriterSearch writers;
  for (const auto& [path, stamp] : item.stamps) {
    if (stamp.type != S_IFREG) continue;
    const std::string source = join_path(folder_, path);
    // A script may keep a file of notes open for as long as it runs.
    const bool matters = checkpoint::must_have_bytes(base_name(path)) || stamp.size >= kMiB;
    if (matters && !writers.writer_of(source).empty())
      return fmt::format("{} is being written", base_name(path));
    if (path.ends_with(".safetensors") && ends_in_a_hole(source, stamp.size))
      return fmt::format("{} was never filled", base_name(path));
  }
  return "";
}

// For loose files. Those of a folder are judged with it.
std::string Watcher::why_flawed(const Item& item, Tree& plain) const {
  for (const auto& [path, stamp] : item.stamps) {
    const std::optional<Inode> file = plain.resolve(join_path(folder_.substr(1), path));
    if (!file || !S_ISREG(file->mode)) continue;
    if (const std::string flaw(describe(plain.view(file->ino)->flaw())); !flaw.empty())
      return fmt::format("{} {}", base_name(path), flaw);
  }
  return "";
}

// In the order in which they are to be taken: other files of state, the tags from the oldest on,
// and last what may point to them.
std::vector<std::string> Watcher::judge(PlainFolder& listed) {
  Tree& plain = listed.tree();
  std::vector<std::string> tags;
  const auto item_at = [&](const std::string& found) {
    return items_.find(path_below(folder_, "/" + found).value_or("/"));
  };
  const auto is_wanted = [&](const std::string& found) {
    return item_at(found) != items_.end() && is_pending(item_at(found)->second);
  };
  const auto visit = [&](const checkpoint::FoundTag& found) {
    auto& [path, item] = *item_at(found.path);
    item.is_tag = true;
    item.obstacle = found.why_incomplete.empty() ? why_being_written(item) : found.why_incomplete;
    if (item.obstacle.empty() && !S_ISDIR(found.inode.mode))
      item.obstacle = why_flawed(item, plain);
    note_rewritten(path, item);
    if (item.obstacle.empty() && has_settled(path, item, listed.has_end_marker(path)))
      tags.push_back(path);
    // A save that was killed lies there for good, and need not be judged at every look.
    if (!found.why_incomplete.empty() && item.quiet > kWatchedSaveSettles)
      item.not_before = Clock::now() + kPauseAfterRefusal;
    return true;
  };
  // A loose file that turns out to hold no weights is not visited.
  for (auto& [path, item] : items_) item.is_tag &= !is_pending(item) || !item.stamps.contains(path);
  checkpoint::visit_checkpoints(plain, folder_.substr(1), checkpoint::Newest::by_step, visit,
                                checkpoint::SearchDepth::every_folder, is_wanted);
  std::vector<std::string> order;
  std::vector<std::string> pointers;
  for (auto& [path, item] : items_) {
    if (item.is_tag || !is_pending(item) || !last_stamps_.contains(path)) continue;
    item.obstacle = why_being_written(item);
    if (item.obstacle.empty()) item.obstacle = why_flawed(item, plain);
    note_rewritten(path, item);
    if (!item.obstacle.empty() || !has_settled(path, item, false)) continue;
    const bool points = !is_state_path(path) || item.stamps.at(path).type == S_IFLNK ||
                        checkpoint::is_tracker_name(base_name(path));
    (points ? pointers : order).push_back(path);
  }
  order.insert(order.end(), tags.rbegin(), tags.rend());
  order.insert(order.end(), pointers.begin(), pointers.end());
  return order;
}

// Whether it is a link or a tracker that may name a tag which the tree does not have yet.
bool Watcher::points_ahead(const std::string& path, const Item& item) const {
  if (item.is_tag) return false;
  const Stamp& own = item.stamps.at(path);
  if (own.type == S_IFREG && !checkpoint::is_tracker_name(base_name(path))) return false;
  std::string text = own.target;
  if (own.type == S_IFREG && checkpoint::is_text_tracker(base_name(path), own.size))
    std::getline(std::ifstream(join_path(folder_, path)), text);
  const Item* named = nullptr;
  Time named_start = 0;
  for (const auto& [other, tag] : items_) {
    if (!tag.is_tag || parent_path(other) != parent_path(path) ||
        part_of(last_stamps_, other).empty())
      continue;
    if (checkpoint::name_pointed_to(text) == base_name(other)) return !tag.is_taken;
    // Failing that, a tracker names the last save that began before it was written.
    Time start = INT64_MAX;
    for (const auto& [file, stamp] : tag.stamps) {
      if (is_state_path(file)) start = std::min(start, stamp.mtime);
    }
    if (start <= own.mtime && start >= named_start)
      std::tie(named, named_start) = std::pair(&tag, start);
  }
  return own.type == S_IFREG && named != nullptr && !named->is_taken;
}

void Watcher::set_aside(const std::string& path, Item& item) {
  const std::string place = copy_.set_aside(path, item.stamps);
  item.is_set_aside = true;
  reports_.remark(fmt::format("only some of the state in {} is new, so it was taken in as {}",
                              join_path(folder_, path), place));
}

void Watcher::attempt(const std::string& path, Item& item) {
  if (points_ahead(path, item)) return;
  try {
    if (item.is_half_new) {
      set_aside(path, item);
    } else {
      const CopyReport report = copy_.take(path, item.stamps);
      for (const std::string& warning : report.warnings) reports_.remark(warning);
      if (item.is_tag) reports_.taken(copy_.stored_path(path), report.bytes);
      item.is_taken = item.was_ever_taken = true;
      rewritten_.erase(path);
      // A loose file that came back before the others was an item of its own.
      for (const auto& [file, stamp] : item.stamps) rewritten_.erase(file);
    }
    item.has_failed = false;
  } catch (const std::exception& failure) {
    const Error error = error_from(failure);
    item.obstacle = error.what();
    // If the trainer has changed it, the next look starts afresh.
    if (has_changed_since_listing(path, item)) return;
    item.not_before = Clock::now() + kPauseAfterRefusal;
    if (std::exchange(item.has_failed, true)) return;
    reports_.remark(
        fmt::format("cannot take in {} yet: {}", join_path(folder_, path), error.what()));
  }
}

void Watcher::look() {
  try {
    for (const std::string& made : notices_.take()) {
      const std::string_view name = base_name(made);
      if (checkpoint::names_a_tag(name) && !is_temporary_path(made) &&
          !checkpoint::is_companion_name(name) && !checkpoint::is_log_file_name(name)) {
        noticed_.insert(path_below(folder_, made).value_or(""));
      }
    }
    listed_at_ = Clock::now();
    Stamps stamps;
    list("", stamps);
    const bool has_changed = std::exchange(last_stamps_, stamps) != stamps;
    for (auto& [path, item] : items_) {
      if (has_changed && !item.has_failed) item.not_before = {};  // A tracker may have changed.
    }
    const auto is_due = [&](const auto& item) { return is_pending(item.second); };
    if (has_changed || std::ranges::any_of(items_, is_due)) {
      PlainFolder listed(folder_);
      if (listed.tree().resolve(folder_.substr(1))) {
        update_items(stamps, listed);
        for (const std::string& path : judge(listed)) attempt(path, items_.at(path));
      }
    }
    see_to_gone(stamps);
    last_failure_.clear();
  } catch (const std::exception& failure) {
    if (std::exchange(last_failure_, failure.what()) != failure.what())
      reports_.remark(last_failure_);
  }
}

bool Watcher::finish() {
  constexpr std::chrono::milliseconds kPause{100};
  for (auto& [path, item] : items_) item.not_before = {};
  look();
  // A trainer that goes on saving must not keep this from ending.
  const auto deadline = Clock::now() + kWatchedSaveSettles + 2 * kPause;
  const auto is_open = [&](const auto& item) {
    return is_pending(item.second) && !part_of(last_stamps_, item.first).empty();
  };
  for (bool is_last = false; !is_last && std::ranges::any_of(items_, is_open);) {
    std::this_thread::sleep_for(kPause);
    is_last = Clock::now() >= deadline;
    look();
  }
  bool is_done = last_failure_.empty();
  for (auto& [path, item] : items_) {
    is_done &= !item.has_failed;
    if (item.is_taken || item.is_set_aside || (!item.is_tag && !item.is_half_new)) continue;
    if (item.is_half_new && item.obstacle.empty() && !part_of(last_stamps_, path).empty()) {
      try {
        set_aside(path, item);
        continue;
      } catch (const Error& error) {
        reports_.remark(error.what());
        is_done = false;
      }
    }
    reports_.remark(
        fmt::format("{} was not taken in: {}", join_path(folder_, path),
                    item.obstacle.empty() ? "its save may not have ended" : item.obstacle));
  }
  return is_done;
}

}  // namespace ckptfs::ops
