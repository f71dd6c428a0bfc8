#include "checkpoint/attempts.h"

#include <sys/stat.h>

#include <charconv>
#include <chrono>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/latest.h"

namespace ckptfs::checkpoint {
namespace {

constexpr size_t kTagsJudgedAtMount = 8;
constexpr std::chrono::seconds kPatienceAtMount{5};
// Each change of the tree leads to a look at all of them.
constexpr size_t kMostNotedTags = 32;
constexpr Time kPauseBetweenLooks = kSecond / 20;

// A file that was pulled has its bytes here too, but another node saved it.
bool was_saved_here(const IndexView& index, const Inode& file) {
  if (index.content(file.content).value_or(ContentInfo()).state == ContentInfo::State::remote)
    return false;
  const std::vector<FeedEntry> puts = index.puts_of(file.ino);
  return puts.empty() || std::ranges::count(puts, uint64_t{0}, &FeedEntry::source) > 0;
}

}  // namespace

Time attempt_start(Tree& tree, Ino tag) {
  const std::string text = tree.xattr(tag, kAttemptAttribute).value_or("");
  Time start = 0;
  std::from_chars(text.data(), text.data() + text.size(), start);
  return start;
}

Attempts::Attempts(Tree& tree) : tree_(tree), started_(tree.store().now()) {
  constexpr Time kUntilWoken = 60 * kSecond;
  marking_.start(kUntilWoken, [this] {
    mark_now();
    marking_.rest(kPauseBetweenLooks);
    return kUntilWoken;
  });
  subscription_ = tree.changes().subscribe([this](auto) {
    if (has_unfinished_) marking_.wake();
  });
}

Attempts::~Attempts() {
  if (noting_.valid()) noting_.wait();
  subscription_.reset();
  marking_.stop();
  mark_now();
}

void Attempts::note_recent_tags() {
  noting_ = std::async(std::launch::async, [this] {
    errors_.attempt("looking for unfinished tags", [&] {
      visit_recent_tags(tree_, kTagsJudgedAtMount, [&](const FoundTag& found) {
        if (!found.why_incomplete.empty()) note_unfinished({found.inode.ino}, started_);
      });
    });
  });
  noting_.wait_for(kPatienceAtMount);
}

// Gives the paths in the tag of the state that was written on this node. It asks no remote.
void Attempts::for_each_local_state(Ino tag, Time since,
                                    const std::function<void(const std::string&)>& visit) {
  std::map<std::string, Ino> local;
  {
    const IndexView index = tree_.store().read();
    index.walk(tag, [&](const std::string& path, const Inode& inode) {
      if (S_ISREG(inode.mode) && was_saved_here(index, inode)) local[path] = inode.ino;
    });
  }
  for (const auto& [path, ino] : local) {
    const Inode file = tree_.attributes(ino);
    if (file.size > 0 && file.mtime >= since && is_state_file(tree_, base_name(path), file))
      visit(path);
  }
}

Attempts::Unfinished Attempts::look_at(Ino tag, Time time) {
  Unfinished seen{.noted = time};
  if (time > started_) for_each_local_state(tag, started_, [&](auto&) { seen.is_own = true; });
  if (!seen.is_own) return seen;
  const std::string folder = tree_.store().read().path_of(tag).value_or("");
  for_each_local_state(tag, 0, [&](const std::string& path) {
    const std::optional<Inode> file = tree_.resolve(join_path(folder, path));
    if (file && file->mtime < time && tree_.view(file->ino)->flaw() != Flaw::writing)
      seen.closed_files.insert(path);
  });
  return seen;
}

void Attempts::note_unfinished(const std::vector<Ino>& tags, Time time) {
  mark_now();  // for what was saved under an earlier note
  const Lock lock(mutex_);
  for (const Ino tag : std::span(tags).first(std::min(tags.size(), kMostNotedTags))) {
    if (Tree::is_virtual(tag)) continue;
    errors_.attempt("noting an unfinished tag", [&] {
      mutex_.assume_held();
      const std::optional<Inode> inode = tree_.store().read().find(tag);
      if (!inode || !S_ISDIR(inode->mode) || inode->frozen) return;
      const auto known = unfinished_.find(tag);
      if (known == unfinished_.end() || known->second.noted < time)
        unfinished_[tag] = look_at(tag, time);
    });
  }
  while (unfinished_.size() > kMostNotedTags) {
    unfinished_.erase(
        std::ranges::min_element(unfinished_, {}, [](auto& one) { return one.second.noted; }));
  }
  has_unfinished_ = !unfinished_.empty();
  marking_.wake();
}

void Attempts::note_finished(Ino tag) {
  const Lock lock(mutex_);
  unfinished_.erase(tag);
}

// Returns whether the tag needs no further look.
bool Attempts::mark_if_saved_again(Ino tag, const Unfinished& before) {
  if (!tree_.store().read().path_of(tag)) return true;
  bool is_saved_again = false;
  for_each_local_state(tag, before.noted, [&](const std::string& path) {
    is_saved_again |= !before.is_own || before.closed_files.contains(path);
  });
  if (is_saved_again && attempt_start(tree_, tag) < before.noted)
    tree_.set_xattr(tag, kAttemptAttribute, std::to_string(before.noted), 0);
  return is_saved_again;
}

void Attempts::mark_now() {
  const Lock lock(mutex_);
  std::erase_if(unfinished_, [&](const auto& one) {
    bool is_done = false;
    errors_.attempt("marking a new attempt at a tag",
                    [&] { is_done = mark_if_saved_again(one.first, one.second); });
    return is_done;
  });
  has_unfinished_ = !unfinished_.empty();
}

}  // namespace ckptfs::checkpoint
