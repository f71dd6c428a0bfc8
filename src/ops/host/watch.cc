#include "ops/host/watch.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <thread>

#include "base/subpath.h"
#include "base/text.h"
#include "base/timespec.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/latest.h"
#include "checkpoint/names.h"
#include "checkpoint/thinning/record.h"
#include "ops/draft.h"
#include "ops/host/copy.h"
#include "ops/host/plain_folder.h"
#include "ops/host/writers.h"

namespace ckptfs::ops {
namespace {

// A writer that marks no end may pause between two files.
constexpr std::chrono::seconds kWatchedSaveSettles{2};
constexpr std::chrono::seconds kPartlyChangedSaveSettles{30};
constexpr std::chrono::seconds kPauseAfterRefusal{10};
constexpr uint64_t kLargestSideFile = 64 * kMiB;

bool is_temporary(std::string_view name) {
  return name.starts_with('.') || checkpoint::final_name_of(name).has_value();
}

bool is_state_path(std::string_view path) {
  return checkpoint::is_state_name(base_name(path));
}

template <typename Map>
bool has_optimizer(const Map& files) {
  return std::ranges::any_of(
      files, [](const auto& file) { return checkpoint::is_optimizer_name(base_name(file.first)); });
}

// The entries at and below `path`.
template <typename Map>
Map part_of(const Map& all, const std::string& path) {
  Map part;
  for (auto at = all.lower_bound(path); at != all.end() && at->first.starts_with(path); ++at) {
    if (path_below(path, at->first)) part.insert(*at);
  }
  return part;
}

// The loose files of a run that each save writes over, if an optimizer's is among them.
template <typename Map>
Map saved_together(const Map& all, const std::string& run) {
  Map files = part_of(all, run);
  std::erase_if(files, [&](const auto& file) {
    const std::string_view name = base_name(file.first);
    return parent_path(file.first) != run || file.second.type != S_IFREG || is_temporary(name) ||
           !checkpoint::is_state_name(name) || checkpoint::is_occasional_name(name) ||
           !checkpoint::place_in_series(name).steps.empty();
  });
  return has_optimizer(files) ? files : Map();
}

// Whether the stored folder has steps in it that the trainer has since rotated away.
bool has_other_steps(const IndexView& index, Ino stored, std::optional<Inode> copy) {
  return std::ranges::any_of(index.list(stored), [&](const DirectoryEntry& entry) {
    const std::optional<Inode> same =
        copy && S_ISDIR(copy->mode) ? index.lookup(copy->ino, entry.name) : std::nullopt;
    if (checkpoint::is_step_name(entry.name) && checkpoint::plainly_names_a_tag(entry.name))
      return !same;
    return S_ISDIR(entry.mode) && has_other_steps(index, entry.ino, same);
  });
}

// A whole run looks like one tag once a model is saved at its top. Its older steps must stay.
void put_in_place(TreeEdit& edit, Ino from, Ino to, const std::string& name) {
  const std::optional<Inode> old = edit.lookup(to, name);
  const Inode copy = edit.lookup(from, name).value_or(Inode());
  if (old && S_ISDIR(old->mode) && S_ISDIR(copy.mode) && has_other_steps(edit, old->ino, copy)) {
    for (const DirectoryEntry& entry : edit.list(copy.ino))
      put_in_place(edit, copy.ino, old->ino, entry.name);
    return;
  }
  if (old && (S_ISDIR(old->mode) || S_ISDIR(copy.mode))) edit.remove_all({to, name}, true);
  edit.rename({from, name}, {to, name}, 0);
}

// As a writer leaves a file whose length it set in advance.
bool ends_in_a_hole(const std::string& path, uint64_t size) {
  const uint64_t tail = std::min(256 * kKiB, size / 4);
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  return file && tail > 0 && lseek(file.get(), static_cast<off_t>(size - tail), SEEK_DATA) < 0 &&
         errno == ENXIO;
}

}  // namespace

Watcher::Watcher(Tree& tree, std::string folder, std::string destination, Reports reports)
    : tree_(tree),
      folder_(std::move(folder)),
      destination_(std::move(destination)),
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

bool Watcher::is_in_tree(const std::string& top, const Stamps& stamps) const {
  const IndexView index = tree_.store().read();
  return std::ranges::all_of(stamps, [&](const auto& one) {
    const Stamp& stamp = one.second;
    const std::optional<Inode> copy = index.resolve(join_path(top, one.first));
    // A link that leads out has become a copy of its target.
    if (!copy || stamp.type == S_IFLNK)
      return copy && (!S_ISLNK(copy->mode) || copy->target == stamp.target);
    return S_ISREG(copy->mode) && copy->size == stamp.size && copy->mtime == stamp.mtime;
  });
}

// Those of these files of state that the tree has in an older version.
Watcher::Stamps Watcher::newer_state(const Stamps& stamps) const {
  Stamps newer = stamps;
  std::erase_if(newer, [&](const auto& file) {
    return !is_state_path(file.first) || !tree_.resolve(join_path(destination_, file.first)) ||
           is_in_tree(destination_, {file});
  });
  return newer;
}

checkpoint::Overwrite Watcher::progress_of_overwrite(const std::string& path,
                                                     const Stamps& stamps) const {
  const IndexView index = tree_.store().read();
  std::vector<checkpoint::OverwrittenFile> files;
  bool has_new_state = false;
  for (const auto& [file, stamp] : stamps) {
    if (!is_state_path(file) || stamp.type != S_IFREG) continue;
    const std::optional<Inode> stored = index.resolve(join_path(destination_, file));
    if (stored) files.push_back({.path = file, .before = stored->mtime, .now = stamp.mtime});
    has_new_state |= !stored || stored->mtime != stamp.mtime;
  }
  const checkpoint::Overwrite verdict = checkpoint::judge_overwrite(files);
  const Inode tag = index.resolve(join_path(destination_, path)).value_or(Inode());
  if (verdict != checkpoint::Overwrite::whole || !has_new_state || !S_ISDIR(tag.mode) ||
      has_optimizer(stamps))
    return verdict;
  // The trainer has cleared the folder first, and has not got to the optimizer yet.
  const bool had_optimizer = std::ranges::any_of(index.list(tag.ino), checkpoint::is_optimizer_name,
                                                 &DirectoryEntry::name);
  return had_optimizer ? checkpoint::Overwrite::doubtful : verdict;
}

void Watcher::update_item(const std::string& path, bool is_tag, Stamps stamps) {
  const auto [place, is_new] = items_.try_emplace(path);
  Item& item = place->second;
  item.is_tag = is_tag;
  ++item.looks;
  if (!is_new && item.stamps == stamps) return;
  const auto is_known = [&](const auto& file) {
    const auto known = item.stamps.find(file.first);
    return known != item.stamps.end() && known->second == file.second;
  };
  const bool has_only_lost =
      !is_new && std::ranges::all_of(stamps, is_known) &&
      std::ranges::any_of(item.stamps, [&](const auto& file) {
        return !stamps.contains(file.first) && !is_temporary(base_name(file.first));
      });
  item.is_taken = is_in_tree(destination_, stamps);
  if (const auto stored =
          is_new && !item.is_taken ? tree_.resolve(join_path(destination_, path)) : std::nullopt) {
    // It was thinned in the store, and must not get its state back at each start.
    Stamps left = stamps;
    if (const auto record =
            checkpoint::thinning_in_force(tree_, join_path(destination_, path), *stored)) {
      for (const std::string& dropped : record->dropped) left.erase(join_path(path, dropped));
    }
    item.is_taken = !left.empty() && is_in_tree(destination_, left);
  }
  item.was_ever_taken |= item.is_taken && !stamps.empty();
  if (item.is_half_new && item.obstacle.empty() &&
      Clock::now() - item.changed >= kWatchedSaveSettles) {
    item.rewritten = newer_state(item.stamps);
  }
  // The same files have been saved once more, so the others are no part of each save.
  const bool has_come_round =
      !item.rewritten.empty() && std::ranges::all_of(item.rewritten, [&](const auto& file) {
        return stamps.contains(file.first) && stamps.at(file.first) != file.second;
      });
  const checkpoint::Overwrite progress = progress_of_overwrite(path, stamps);
  item.is_half_new = progress == checkpoint::Overwrite::unfinished ||
                     (progress == checkpoint::Overwrite::doubtful && !has_come_round);
  item.has_lost_files = has_only_lost;
  item.is_set_aside = false;
  item.stamps = std::move(stamps);
  item.changed = Clock::now();
  item.not_before = {};
  item.looks = 1;
  item.obstacle.clear();
  item.has_failed = false;
}

void Watcher::update_items(const Stamps& stamps, PlainFolder& listed) {
  std::set<std::string> tags;
  std::set<std::string> runs;
  for (const std::string& found : checkpoint::checkpoint_paths(listed.tree(), folder_.substr(1))) {
    const std::optional<std::string> path = path_below(folder_, "/" + found);
    if (!path) continue;
    tags.insert(*path);
    if (!path->empty()) runs.emplace(parent_path(*path));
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
    update_item(first->first, true, files);
    grouped.insert(files.begin(), files.end());
  }
  for (const std::string& path : tags) {
    if (!grouped.contains(path)) update_item(path, true, part_of(stamps, path));
  }
  for (const auto& [path, stamp] : stamps) {
    if (tags.contains(path) || grouped.contains(path) ||
        !runs.contains(std::string(parent_path(path))) || is_temporary(base_name(path)))
      continue;
    if (stamp.size <= kLargestSideFile || is_state_path(path))
      update_item(path, false, {{path, stamp}});
  }
}

bool Watcher::has_newer_tag_beside(const std::string& path, const Item& gone) const {
  const auto written = [](const Item& item) {
    Time last = 0;
    for (const auto& [file, stamp] : item.stamps) last = std::max(last, stamp.mtime);
    return last;
  };
  return std::ranges::any_of(items_, [&](const auto& other) {
    const Item& item = other.second;
    return item.is_tag && item.is_taken && parent_path(other.first) == parent_path(path) &&
           !part_of(last_stamps_, other.first).empty() && written(item) >= written(gone);
  });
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
    const bool follows_rotation = item.was_ever_taken && tree_.store().retention().weights &&
                                  (item.is_tag || is_state_path(path));
    // Clearing the whole folder must not take the state that the run would resume from.
    if (!is_gone(path) || (follows_rotation && !has_newer_tag_beside(path, item))) {
      ++next;
      continue;
    }
    if (item.is_tag && !item.is_taken && !item.is_set_aside && !is_temporary(base_name(path)))
      report_missed(path, item.obstacle);
    if (follows_rotation) {
      tree_.edit([&, stored = join_path(destination_, path)](TreeEdit& edit) {
        const std::optional<Inode> folder = edit.resolve(parent_path(stored));
        if (folder && edit.resolve(stored)) edit.remove_all({folder->ino, base_name(stored)}, true);
      });
    }
    next = items_.erase(next);
  }
}

bool Watcher::is_pending(const Item& item) const {
  return !item.is_taken && !item.is_set_aside && Clock::now() >= item.not_before;
}

bool Watcher::has_settled(const std::string& path, const Item& item, bool has_end_marker) const {
  const auto quiet = Clock::now() - item.changed;
  if (item.looks < 2) return false;
  if (item.has_lost_files || item.is_half_new) return quiet >= kPartlyChangedSaveSettles;
  const checkpoint::StepName own = checkpoint::place_in_series(base_name(path));
  const auto is_next_save = [&](const auto& other) {
    if (parent_path(other.first) != parent_path(path) || other.second.changed < item.changed)
      return false;
    const checkpoint::StepName name = checkpoint::place_in_series(base_name(other.first));
    return name.series == own.series && name.steps > own.steps;
  };
  return has_end_marker || quiet >= kWatchedSaveSettles ||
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
    const bool has_end_marker =
        S_ISDIR(found.inode.mode) &&
        ask_frameworks(&checkpoint::Framework::has_end_marker,
                       checkpoint::Folder(plain, found.path, found.inode.ino));
    if (item.obstacle.empty() && has_settled(path, item, has_end_marker)) tags.push_back(path);
    // A save that was killed lies there for good, and need not be judged at every look.
    if (!found.why_incomplete.empty() && Clock::now() - item.changed > kWatchedSaveSettles)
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
    if (!item.obstacle.empty() || !has_settled(path, item, false)) continue;
    const bool points = !is_state_path(path) || item.stamps.at(path).type == S_IFLNK ||
                        checkpoint::is_tracker_name(base_name(path));
    (points ? pointers : order).push_back(path);
  }
  order.insert(order.end(), tags.rbegin(), tags.rend());
  order.insert(order.end(), pointers.begin(), pointers.end());
  return order;
}

// What it consists of, in the folder that holds it. The watched folder may itself be the tag, which
// then stays while its entries are replaced.
std::vector<std::string> Watcher::names_of(const std::string& path, const Item& item) {
  std::set<std::string> names;
  if (!path.empty()) names.emplace(base_name(path));
  for (const auto& [file, stamp] : item.stamps) {
    const std::string below = path_below(parent_path(path), file).value_or("");
    names.emplace(below.substr(0, below.find('/')));
  }
  return {names.begin(), names.end()};
}

void Watcher::take(const std::string& path, const Item& item) {
  const std::string below(parent_path(path));
  const std::vector<std::string> names = names_of(path, item);
  if (names.empty()) return;
  const Scratch scratch(tree_);
  const std::string copy = join_path(scratch.path(), "copy");
  const CopyReport report =
      import_path(tree_, join_path(folder_, below), copy, {.only = names, .holds_files = true});
  Stamps copied;
  Stamps state;
  for (const auto& file : item.stamps) {
    copied.emplace(path_below(below, file.first).value_or(""), file.second);
    if (is_state_path(file.first)) state.insert(file);
  }
  if (!is_in_tree(copy, copied)) fail(EAGAIN, "it changed after it was judged");
  const bool is_same_save = !state.empty() && is_in_tree(destination_, state);
  tree_.edit([&](TreeEdit& edit) {
    if (is_same_save) edit.keep_no_weights();
    const Ino from = edit.resolve(copy).value_or(Inode()).ino;
    const Ino to = edit.make_folders(kRootIno, join_path(destination_, below));
    for (const std::string& name : names) put_in_place(edit, from, to, name);
  });
  tree_.sync_names();
  for (const std::string& warning : report.warnings) reports_.remark(warning);
  if (item.is_tag) reports_.taken(join_path(destination_, path), report.bytes);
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

std::string Watcher::place_aside(const std::string& path) const {
  return join_path(destination_, (path.empty() ? "last" : path) + ".tmp");
}

void Watcher::clear_place_aside(const std::string& path) {
  const std::string aside = place_aside(path);
  if (!tree_.resolve(aside)) return;
  tree_.edit([&](TreeEdit& edit) {
    edit.keep_no_weights();
    edit.remove_all({edit.make_folders(kRootIno, parent_path(aside)), base_name(aside)}, true);
  });
}

// It may be the last save or half of it. Under a temporary name it is not lost, and not resumed
// from.
void Watcher::set_aside(const std::string& path, Item& item) {
  clear_place_aside(path);
  if (path.empty() || item.stamps.contains(path)) {
    import_path(tree_, join_path(folder_, parent_path(path)), place_aside(path),
                {.only = names_of(path, item), .holds_files = true});
  } else {
    import_path(tree_, join_path(folder_, path), place_aside(path), {.holds_files = true});
  }
  item.is_set_aside = true;
  reports_.remark(fmt::format("only some of the state in {} is new, so it was taken in as {}",
                              join_path(folder_, path), place_aside(path)));
}

void Watcher::attempt(const std::string& path, Item& item) {
  if (points_ahead(path, item)) return;
  try {
    if (item.is_half_new) {
      set_aside(path, item);
    } else {
      take(path, item);
      if (item.is_tag) clear_place_aside(path);
      item.is_taken = item.was_ever_taken = true;
      item.rewritten.clear();
    }
    item.has_failed = false;
  } catch (const std::exception& failure) {
    const Error error = error_from(failure);
    item.obstacle = error.what();
    // If the trainer has changed it, the next look starts afresh.
    Stamps now;
    list("", now);
    std::erase_if(now, [&](const auto& file) {
      return !item.stamps.contains(file.first) && !path_below(path, file.first);
    });
    if (now != item.stamps) return;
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
      if (checkpoint::names_a_tag(name) && !is_temporary(name) &&
          !checkpoint::is_companion_name(name) && !checkpoint::is_log_file_name(name)) {
        noticed_.insert(path_below(folder_, made).value_or(""));
      }
    }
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
    if (item.is_taken || item.is_set_aside || !item.is_tag) continue;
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
