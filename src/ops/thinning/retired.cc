#include "ops/thinning/retired.h"

#include <algorithm>
#include <numeric>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/candidates.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/joined/saved_tensors.h"
#include "checkpoint/names.h"

namespace ckptfs::ops {
namespace {

// For the rest of an `rm -r` or a save, once all weights have gone.
constexpr Time kSweepSettles = kSecond;
// For the removal of a folder whose name does not say that it is a tag.
constexpr Time kFolderRemovalSettles = 10 * kSecond;
// For a save or a deletion that has taken only some of the weights, or none.
constexpr Time kPartialChangeSettles = 30 * kSecond;
constexpr Time kRenameBeforeDeletion = 60 * kSecond;

// One version of a path in a tag.
struct HeldVersion {
  Inode inode;
  HistoryEntry entry;  // all zeros for a file that is in place

  bool is_in_place() const { return entry.id == 0; }
};
using HeldVersions = std::vector<HeldVersion>;  // oldest first

bool has_history_in(std::string_view path) {
  return std::ranges::count(split(path, '/'), kHistoryName) > 0;
}

bool is_named_for_deletion(std::string_view path) {
  return base_name(path).starts_with('.') ||
         checkpoint::has_word(
             path, {"del", "delete", "deleted", "deleting", "todelete", "old", "trash", "rm",
                    "remove", "removed", "removing", "gc", "bak", "prev", "stale", "tmp", "temp"});
}

// Some trainers move a tag aside, and then delete it at their leisure.
std::string path_before_deletion(const IndexView& index, std::string path, Time deleted) {
  const std::optional<FeedEntry> rename = index.last_rename_to(path);
  if (!rename) return path;
  const std::string_view former = base_name(rename->path);
  if (former.starts_with('.') || checkpoint::final_name_of(former)) return path;
  const size_t shared = std::ranges::mismatch(path, rename->path).in1 - path.begin();
  const std::string_view changed =
      std::string_view(path).substr(path.rfind('/', shared - (shared > 0 ? 1 : 0)) + 1);
  const bool is_sudden =
      deleted - rename->time < kRenameBeforeDeletion &&
      (base_name(path).find(former) != path.npos ||
       (checkpoint::names_a_tag(former) && !checkpoint::names_a_tag(base_name(path))));
  return is_sudden || is_named_for_deletion(changed) ? rename->path : path;
}

// Finds the tag that each entry was a part of, going by names.
class TagSorter {
 public:
  TagSorter(Tree& tree, const std::vector<HistoryEntry>& held, const std::set<uint64_t>& folders)
      : tree_(tree) {
    for (const HistoryEntry& entry : held) {
      const bool is_folder = folders.contains(entry.id);
      if (is_folder) removed_.insert(entry.path);
      const std::string_view tag = checkpoint::likely_tag_of(entry.path, is_folder);
      std::string_view inner = checkpoint::names_a_tag(base_name(tag)) ? tag : "";
      if (base_name(entry.path) == kHistoryName) {
        inner = entry.path;
        had_history_.emplace(parent_path(entry.path));
      }
      while (!inner.empty()) is_run_[std::string(inner = parent_path(inner))] = true;
    }
  }

  // The entry's own path if it lies in no tag.
  std::string tag_of(const std::string& path, bool is_folder) {
    std::string outermost;
    for (std::string folder = path; !folder.empty() && !had_history_.contains(folder);
         folder = std::string(parent_path(folder))) {
      if (removed_.contains(folder) && checkpoint::plainly_names_a_tag(base_name(folder)))
        outermost = folder;
    }
    if (!outermost.empty()) return outermost;
    std::string named(checkpoint::likely_tag_of(path, is_folder));
    if (checkpoint::names_a_tag(base_name(named)) && !is_run(named)) return named;
    std::string tag = path;
    for (std::string folder(is_folder ? path : parent_path(path));
         !folder.empty() && !is_run(folder); folder = std::string(parent_path(folder))) {
      if (removed_.contains(folder) || looks_like_a_tag(folder)) tag = folder;
    }
    return tag;
  }

 private:
  std::optional<checkpoint::Folder> live_folder(const std::string& path) {
    const std::optional<Inode> inode = tree_.store().read().resolve(path);
    std::optional<checkpoint::Folder> folder;
    if (inode && S_ISDIR(inode->mode))
      checkpoint::obstacle_to([&] { folder.emplace(tree_, path, inode->ino); });
    return folder;
  }

  // Whether it holds tags, though it may be named like one, as Hydra's 0 and 1 are.
  bool is_run(const std::string& path) {
    const auto [known, is_new] = is_run_.try_emplace(path, false);
    const auto folder = is_new ? live_folder(path) : std::nullopt;
    if (!folder) return known->second;
    const bool has_history =
        tree_.store().read().resolve(join_path(path, kHistoryName)).has_value();
    return known->second =
               has_history || std::ranges::any_of(folder->entries(), [&](const auto& entry) {
                 const std::string inner = join_path(path, entry.first);
                 return checkpoint::names_a_tag(entry.first) &&
                        checkpoint::likely_tag_of(inner, S_ISDIR(entry.second.mode)) == inner;
               });
  }

  bool looks_like_a_tag(const std::string& path) {
    const auto [known, is_new] =
        looks_like_a_tag_.try_emplace(path, checkpoint::plainly_names_a_tag(base_name(path)));
    const auto folder = is_new ? live_folder(path) : std::nullopt;
    if (folder)
      known->second |= folder->has("model_index.json") ||
                       ask_frameworks(&checkpoint::Framework::has_layout, *folder);
    return known->second;
  }

  Tree& tree_;
  std::set<std::string> removed_;
  std::set<std::string> had_history_;  // and so were runs
  std::map<std::string, bool> is_run_;
  std::map<std::string, bool> looks_like_a_tag_;
};

// The held entries of one folder, which may be of several saves.
class RetiredFolder {
 public:
  RetiredFolder(Tree& tree, const std::string& path, const HeldVersions& held)
      : tree_(tree), path_(path), held_(held) {
    for (const HeldVersion& version : held) {
      versions_[path_below(path, version.entry.path).value_or("")].push_back(version);
    }
    const IndexView index = tree.store().read();
    const std::optional<Inode> top = index.resolve(path);
    if (!top || !S_ISDIR(top->mode)) return;
    versions_[""].push_back({*top});
    index.walk(top->ino, [&](const std::string& inner, const Inode& inode) {
      versions_[inner].push_back({inode});
    });
  }

  // Deals with the oldest save.
  void review(bool hurries, HeldHistory& result) {
    find_weights();
    const bool is_removed = versions_.contains("") && !versions_[""].front().is_in_place();
    const Time now = tree_.store().now();
    const auto has_passed = [&](Time time, Time wait) { return std::abs(now - time) >= wait; };
    const bool has_lost_weights = ended_ != 0;
    if (!has_lost_weights) ended_ = held_.front().entry.retired;
    Time last = ended_;
    bool has_lost_all = has_lost_weights;
    for (const std::string& path : weights_) {
      const HeldVersion& oldest = versions_[path].front();
      has_lost_all &= !oldest.is_in_place() || is_later(oldest);
      last = std::max(last, oldest.entry.retired);
    }
    const bool is_due = is_removed || (has_lost_all ? hurries || has_passed(last, kSweepSettles)
                                                    : has_passed(last, kPartialChangeSettles));
    if (has_lost_weights || (has_lost_metadata() && !weights_.empty())) {
      if (is_due) result.tags.push_back(oldest_save());
      return;
    }
    for (const HeldVersion& version : held_) {
      const bool is_moot = is_removed || (hurries && (weights_.empty() || !version.entry.deleted));
      if (is_moot || has_passed(version.entry.retired, kPartialChangeSettles))
        result.needless.push_back(version.entry.id);
    }
  }

 private:
  void find_weights() {
    for (const auto& [path, versions] : versions_) {
      const std::string_view name = base_name(path);
      const HeldVersion& oldest = versions.front();
      if (!S_ISREG(oldest.inode.mode) || checkpoint::is_companion_name(name) ||
          checkpoint::role_of_file(name) != checkpoint::Role::model)
        continue;
      // Orbax's files show no tensors.
      const bool is_large = oldest.inode.size >= kMiB && !checkpoint::is_log_file_name(name) &&
                            !name.starts_with('.') && !name.ends_with(".json");
      if (!is_large && !checkpoint::is_state_file(tree_, name, oldest.inode)) continue;
      weights_.insert(path);
      if (!oldest.is_in_place() && (ended_ == 0 || oldest.entry.retired < ended_))
        ended_ = oldest.entry.retired;
    }
  }

  // Without such a file, what is left would no longer pass for a tag when its turn comes.
  bool has_lost_metadata() const {
    return std::ranges::any_of(versions_, [](const auto& one) {
      return !one.second.back().is_in_place() &&
             ask_frameworks(&checkpoint::Framework::is_metadata, base_name(one.first));
    });
  }

  // Whether a later save wrote it. A time in the future tells nothing.
  bool is_later(const HeldVersion& version) const {
    const Time limit = version.is_in_place() ? tree_.store().now() : version.entry.retired;
    return S_ISREG(version.inode.mode) && version.inode.mtime > ended_ &&
           version.inode.mtime <= limit;
  }

  // The next save may have replaced a configuration before it came to the weights. So other files
  // are taken as they were half way between the two.
  const HeldVersion* version_in_save(const std::string& path, const HeldVersions& versions,
                                     Time midway) const {
    const HeldVersion* chosen = nullptr;
    for (const HeldVersion& version : versions) {
      if (is_later(version)) break;
      chosen = &version;
      if (weights_.contains(path) || version.entry.retired >= midway) break;
    }
    return chosen;
  }

  RetiredTag oldest_save() const {
    Time written = 0;
    Time last_written = 0;
    for (const auto& [path, versions] : versions_) {
      for (const HeldVersion& version : versions) {
        if (is_later(version)) last_written = std::max(last_written, version.inode.mtime);
      }
      if (weights_.contains(path) && !is_later(versions.front()))
        written = std::max(written, versions.front().inode.mtime);
    }
    const Time midway = std::min(ended_, std::midpoint(written, ended_));
    RetiredTag tag{.path = path_before_deletion(tree_.store().read(), path_, ended_)};
    std::vector<uint64_t> used;
    for (const auto& [path, versions] : versions_) {
      const HeldVersion* chosen = version_in_save(path, versions, midway);
      if (chosen == nullptr) continue;
      const bool is_left_over =
          checkpoint::is_safetensors_temporary(base_name(path)) ||
          (chosen->entry.deleted && checkpoint::final_name_of(base_name(path)));
      if (!is_left_over) tag.files.emplace(path, chosen->inode);
      for (const HeldVersion* version = versions.data();
           version <= chosen && !version->is_in_place(); ++version) {
        used.push_back(version->entry.id);
        if (weights_.contains(path) || tag.last_entry == 0)
          tag.last_entry = std::max(tag.last_entry, version->entry.id);
        // A file that outlasted a later save is part of that too.
        if (version != &versions.back() || version->entry.retired < last_written)
          tag.entries.push_back(version->entry.id);
      }
    }
    const auto is_of_weights = [&](const std::string& path) {
      return std::ranges::count(tag.entries, versions_.at(path).front().entry.id) > 0;
    };
    if (std::ranges::none_of(weights_, is_of_weights)) tag.entries = std::move(used);
    if (tag.entries.empty()) tag.entries.push_back(held_.front().entry.id);
    return tag;
  }

  Tree& tree_;
  const std::string& path_;
  const HeldVersions& held_;
  std::map<std::string, HeldVersions> versions_;  // by path in the folder
  std::set<std::string> weights_;                 // the paths that may hold some
  Time ended_ = 0;                                // when the oldest save began to go
};

// Whether what was deleted may turn out to be a part of the folder that it lay in.
bool may_go_with_folder(Tree& tree, const std::string& path, bool is_loose,
                        const HistoryEntry& entry) {
  const std::string_view folder = parent_path(path);
  const bool is_recent = std::abs(tree.store().now() - entry.retired) < kFolderRemovalSettles;
  if (!entry.deleted || !is_recent || folder.empty()) return false;
  return (checkpoint::plainly_names_a_tag(base_name(folder)) ||
          (is_loose && !checkpoint::names_a_tag(base_name(path)))) &&
         !tree.store().read().resolve(join_path(folder, kHistoryName));
}

void review_loose_file(Tree& tree, const HeldVersion& file, HeldHistory& result) {
  const std::string path =
      path_before_deletion(tree.store().read(), file.entry.path, file.entry.retired);
  const std::string_view name = base_name(path);
  if (S_ISREG(file.inode.mode) && checkpoint::is_state_file(tree, name, file.inode)) {
    result.tags.push_back({path, {{"", file.inode}}, {file.entry.id}, file.entry.id});
  } else {
    result.needless.push_back(file.entry.id);
  }
}

}  // namespace

HeldHistory review_held_history(Tree& tree, bool hurries) {
  std::vector<HistoryEntry> held;
  std::map<uint64_t, Inode> inodes;
  std::set<uint64_t> folders;
  {
    const IndexView index = tree.store().read();
    held = index.held_history();
    for (const HistoryEntry& entry : held) {
      if (S_ISDIR((inodes[entry.id] = index.get(entry.ino)).mode)) folders.insert(entry.id);
    }
  }
  HeldHistory result;
  TagSorter sorter(tree, held, folders);
  std::map<std::string, HeldVersions> by_folder;
  // An outage keeps only the tags that are on the remote waiting.
  const auto unless_in_outage = [&](const std::function<void()>& review) {
    try {
      review();
    } catch (const Error& error) {
      if (!checkpoint::is_outage(error)) throw;
    }
  };
  for (const HistoryEntry& entry : held) {
    const HeldVersion version{inodes[entry.id], entry};
    if (has_history_in(entry.path) || version.inode.frozen) {
      result.needless.push_back(entry.id);
    } else if (const std::string tag = sorter.tag_of(entry.path, folders.contains(entry.id));
               tag != entry.path || folders.contains(entry.id)) {
      by_folder[tag].push_back(version);
    } else if (hurries || !may_go_with_folder(tree, tag, true, entry)) {
      unless_in_outage([&] { review_loose_file(tree, version, result); });
    }
  }
  for (const auto& folder : by_folder) {
    if (!hurries && may_go_with_folder(tree, folder.first, false, folder.second.front().entry))
      continue;
    unless_in_outage(
        [&] { RetiredFolder(tree, folder.first, folder.second).review(hurries, result); });
  }
  std::erase_if(result.tags, [&](const RetiredTag& tag) {
    if (!has_lost_its_run(tree.store().read(), tag)) return false;
    result.needless.insert(result.needless.end(), tag.entries.begin(), tag.entries.end());
    return true;
  });
  std::ranges::sort(result.tags, {}, &RetiredTag::last_entry);
  return result;
}

bool has_lost_its_run(const IndexView& index, const RetiredTag& tag) {
  const std::string_view run = parent_path(tag.path);
  const Inode folder = index.resolve(run).value_or(Inode());
  return !S_ISDIR(folder.mode) || folder.frozen ||
         std::ranges::any_of(index.history_at(run), [&](const HistoryEntry& entry) {
           return entry.deleted && entry.id > tag.last_entry;
         });
}

}  // namespace ckptfs::ops
