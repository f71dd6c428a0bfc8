#include "ops/thinning/keeper.h"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <filesystem>

#include "base/log.h"
#include "base/text.h"
#include "checkpoint/candidates.h"
#include "checkpoint/completeness.h"
#include "checkpoint/loose_files.h"
#include "checkpoint/names.h"
#include "ops/thinning/thinned_files.h"
#include "vfs/paths.h"
#include "vfs/trash.h"
#include "vfs/unlisted.h"

namespace ckptfs::ops {
namespace {

constexpr Time kKeepingPeriod = kSecond / 4;
constexpr Time kKeepingPauseAfterFailure = 10 * kSecond;

// "last.2.safetensors" for the second file of that name, and "last.2" for the second folder.
std::string numbered_name(std::string_view name, bool is_folder, size_t number) {
  if (number == 1) return std::string(name);
  const size_t dot = is_folder ? name.size() : std::min(name.rfind('.'), name.size());
  const std::string ending = fmt::format(".{}{}", number, name.substr(dot, NAME_MAX / 2));
  return std::string(name.substr(0, std::min(dot, NAME_MAX - ending.size()))) + ending;
}

bool have_same_bytes(Tree& tree, const Inode& one, const Inode& other) {
  if (one.size != other.size || one.mtime != other.mtime || !S_ISREG(other.mode)) return false;
  if (one.content == other.content) return true;
  const std::array views{tree.view(one.ino), tree.view(other.ino)};
  for (uint64_t offset = 0; offset < one.size; offset += kMiB) {
    Buffer left(std::min(kMiB, one.size - offset));
    Buffer right(left.size());
    views[0]->read(offset, left.span());
    views[1]->read(offset, right.span());
    if (!same_bytes(left.view(), right.view())) return false;
  }
  return true;
}

// Thins a copy of one retired tag, and moves that into the .history of its run.
class TagKeeper {
 public:
  TagKeeper(Tree& tree, const RetiredTag& tag, const Progress& progress)
      : tree_(tree),
        tag_(tag),
        progress_(progress),
        run_(parent_path(tag.path)),
        name_(base_name(tag.path)),
        is_folder_(!tag.files.contains("") || S_ISDIR(tag.files.at("").mode)),
        scratch_(tree) {}

  void run() {
    copy_files();
    std::string reason;
    // Damage makes it no less worth keeping.
    checkpoint::obstacle_to([&] { reason = why_not_complete(); });
    if (reason.empty()) {
      thin();
      if (!is_kept_already()) return publish();
    } else if (checkpoint::names_a_tag(name_)) {
      log_info(fmt::format("no weights are kept of {}: {}", tag_.path, reason));
    }
    tree_.edit([&](TreeEdit& edit) { release(edit); });
  }

 private:
  struct Part {
    Inode inode;
  };

  Inode own() const {
    return tree_.store().read().lookup(scratch_.directory(), name_).value_or(Inode());
  }

  void release(TreeEdit& edit) const {
    for (const uint64_t entry : tag_.entries) edit.release_history(entry);
  }

  // A link that leads out of the tag would lead elsewhere from .history, or to what is rotated
  // next.
  Inode without_way_out(const std::string& path, Inode link) const {
    const std::string way =
        (std::filesystem::path(parent_path(path)) / link.target).lexically_normal();
    if (!S_ISLNK(link.mode) || !way.starts_with("../")) return link;
    const auto reached = follow_path(tree_, kRootIno, join_path(run_, way.substr(3)));
    if (reached && S_ISREG(reached->mode)) return *reached;
    link.target.insert(0, "../");
    return link;
  }

  void copy_files() {
    std::map<std::string, Part> parts;
    for (const auto& [path, inode] : tag_.files)
      parts[join_path(name_, path)] = {without_way_out(path, inode)};
    backdate_folders(parts);
    tree_.edit([&](TreeEdit& edit) {
      std::vector<std::pair<Ino, Time>> folders;
      for (const auto& [path, part] : parts) {
        const NameAt at{edit.make_folders(scratch_.directory(), parent_path(path)),
                        base_name(path)};
        const Ino copy = edit.copy(at, part.inode, true);
        if (S_ISDIR(part.inode.mode)) folders.emplace_back(copy, part.inode.mtime);
      }
      for (const auto& [ino, mtime] : folders) edit.set_mtime(ino, mtime);
      for (const std::string_view name : checkpoint::kTrackerNames) {
        const std::optional<Inode> tracker = edit.resolve(join_path(run_, name));
        if (tracker && is_folder_) edit.copy({scratch_.directory(), name}, *tracker, true);
      }
    });
  }

  // The newest of its series, which shows what their writer saves.
  std::vector<checkpoint::TagFiles> other_save() const {
    const std::string series = checkpoint::place_in_series(name_).series;
    std::optional<DirectoryEntry> newest;
    for (const DirectoryEntry& entry : tree_.list(find_path(tree_, run_).ino)) {
      if (!S_ISDIR(entry.mode) || entry.name == name_ ||
          checkpoint::place_in_series(entry.name).series != series)
        continue;
      if (!newest || natural_less(newest->name, entry.name)) newest = entry;
    }
    if (!newest) return {};
    return {{tree_, join_path(run_, newest->name), newest->ino}};
  }

  std::string why_not_complete() const {
    const std::string path = join_path(scratch_.path(), name_);
    const Inode top = own();
    if (const auto record = checkpoint::thinning_in_force(tree_, path, top)) {
      return checkpoint::why_thinned_tag_is_incomplete(tree_, path, top, *record);
    }
    if (!is_folder_) {
      if (checkpoint::content_of_file(tree_, name_, top) != checkpoint::FileContent::weights)
        return "it holds none";
      const std::string flaw = checkpoint::why_file_is_incomplete(tree_, name_, top);
      return flaw.empty() || tree_.view(top.ino)->has_known_damage() ? "" : "it " + flaw;
    }
    const std::vector<checkpoint::Series> found = checkpoint::find_series(
        {tree_, scratch_.path(), scratch_.directory()}, checkpoint::SearchDepth::until_steps);
    const auto is_own = [&](const checkpoint::Series& series) { return series[0].ino == top.ino; };
    if (!checkpoint::plainly_names_a_tag(name_) && std::ranges::none_of(found, is_own))
      return "it is no checkpoint";
    const checkpoint::TagFiles files(tree_, path, top.ino);
    std::string reason = files.why_incomplete();
    return reason.empty() || files.why_incomplete(other_save()).empty() ? "" : reason;
  }

  void carry_out(const checkpoint::ThinningPlan& plan) {
    const ThinnedFiles files(tree_, plan, !is_folder_, progress_);
    const Ino root = is_folder_ ? own().ino : scratch_.directory();
    tree_.edit([&](TreeEdit& edit) { files.apply(edit, root, false); });
    if (!is_folder_ && !plan.added.empty()) name_ = plan.added[0].path;
    for (const auto& [path, reason] : plan.unclassified) {
      log_info(fmt::format("{} of {} is kept as it is: {}", path, tag_.path, reason));
    }
  }

  void thin() {
    try {
      carry_out(is_folder_ ? checkpoint::plan_thinning(tree_, own().ino)
                           : checkpoint::plan_thinning(tree_, scratch_.directory(), {&name_, 1}));
    } catch (const Error& error) {
      // Holding on would keep the disk full, and deleting would no longer help.
      if (!error.is_out_of_space() && !error.is_unreadable()) throw;
      log_error(fmt::format("{} is kept whole, until `ckptfs thin` is run on its .history: {}",
                            tag_.path, error.what()));
    }
  }

  // As after a tag was restored and rotated away again.
  bool is_kept_already() const {
    std::map<std::string, Inode> weights;
    const Inode top = own();
    if (!is_folder_) weights[""] = top;
    tree_.store().read().walk(top.ino, [&](const std::string& path, const Inode& inode) {
      if (S_ISREG(inode.mode) && (checkpoint::is_state_name(base_name(path)) || inode.size >= kMiB))
        weights[path] = inode;
    });
    for (size_t number = 1;; ++number) {
      const std::string other =
          join_path(join_path(run_, kHistoryName), numbered_name(name_, is_folder_, number));
      if (!tree_.store().read().resolve(other)) return false;
      const auto is_there = [&](const auto& file) {
        const auto kept = tree_.store().read().resolve(join_path(other, file.first));
        return kept && have_same_bytes(tree_, file.second, *kept);
      };
      if (!weights.empty() && std::ranges::all_of(weights, is_there)) return true;
    }
  }

  // The remote's collection would take the bytes of those that only it has.
  static void have_fetched(TreeEdit& edit, NameAt at) {
    const Inode inode = edit.lookup(at.directory, at.name).value_or(Inode());
    for (const DirectoryEntry& entry : edit.list(inode.ino))
      have_fetched(edit, {inode.ino, entry.name});
    if (edit.content(inode.content).value_or(ContentInfo()).state != ContentInfo::State::remote)
      return;
    const Time mtime = edit.get(at.directory).mtime;
    edit.vacate(at, false);
    edit.copy(at, inode);
    edit.set_mtime(at.directory, mtime);
  }

  void publish() {
    std::string kept;
    tree_.edit([&](TreeEdit& edit) {
      release(edit);
      kept.clear();
      if (has_lost_its_run(edit, tag_)) return;
      const Ino history = make_kept_history(edit, edit.resolve(run_).value_or(Inode()).ino);
      for (size_t number = 1; kept.empty() || edit.lookup(history, kept); ++number)
        kept = numbered_name(name_, is_folder_, number);
      have_fetched(edit, {scratch_.directory(), name_});
      edit.rename({scratch_.directory(), name_}, {history, kept}, RENAME_NOREPLACE);
    });
    if (!kept.empty())
      log_info(fmt::format("kept the weights of {} as {}/{}", tag_.path, kHistoryName, kept));
  }

  Tree& tree_;
  const RetiredTag& tag_;
  const Progress& progress_;
  const std::string run_;
  std::string name_;  // in the scratch folder
  const bool is_folder_;
  Scratch scratch_;
};

}  // namespace

void WeightKeeper::start() {
  errors_.attempt("clearing up", [&] { Scratch::discard_all(tree_); });
  if (!tree_.store().retention().weights && tree_.store().read().held_history().empty()) return;
  task_.start(0, [this] {
    const Time start = thread_cpu_time();
    errors_.attempt("keeping weights", [&] {
      work(false, [&](uint64_t, uint64_t) {
        if (task_.is_stopping()) fail(ECANCELED, "the store is closing");
      });
    });
    // Looking at a long history that is not due yet must not keep a core busy.
    const Time pause = std::clamp(4 * (thread_cpu_time() - start), kKeepingPeriod, kSecond);
    return errors_.all().empty() ? pause : kKeepingPauseAfterFailure;
  });
}

void WeightKeeper::catch_up(const Progress& progress) {
  if (!tree_.store().options().read_only) work(true, progress);
}

void WeightKeeper::work(bool hurries, const Progress& progress) {
  const Lock lock(working_);
  std::vector<std::string> failures;
  std::set<std::string> failed;
  // A trainer may never stop adding more.
  const std::vector<HistoryEntry> at_start = tree_.store().read().held_history();
  for (bool goes_on = !at_start.empty(); goes_on;) {
    const HeldHistory held = review_held_history(tree_, hurries);
    goes_on = false;
    for (const RetiredTag& tag : held.tags) {
      if (failed.contains(tag.path)) continue;
      if (progress) progress(0, 0);
      try {
        TagKeeper(tree_, tag, progress).run();
        goes_on |= tag.last_entry <= at_start.back().id;
      } catch (const Error& error) {
        if (error.code() == ECANCELED) throw;
        failed.insert(tag.path);
        failures.push_back(
            fmt::format("cannot keep the weights of {} yet: {}", tag.path, error.what()));
      }
    }
    if (held.needless.empty()) continue;
    tree_.edit([&](TreeEdit& edit) {
      for (const uint64_t entry : held.needless) edit.release_history(entry);
    });
    goes_on |= std::ranges::min(held.needless) <= at_start.back().id;
  }
  errors_.set("tags", std::move(failures));
}

std::optional<std::string> kept_weights_of(Tree& tree, const std::string& path) {
  const IndexView index = tree.store().read();
  const std::string history = join_path(parent_path(path), kHistoryName);
  for (const std::string& name :
       {std::string(base_name(path)), checkpoint::weights_name_for(base_name(path))}) {
    const std::optional<Inode> first = index.resolve(join_path(history, name));
    if (!first) continue;
    const auto numbered = [&](size_t number) {
      return join_path(history, numbered_name(name, S_ISDIR(first->mode), number));
    };
    size_t last = 1;
    while (index.resolve(numbered(last + 1))) ++last;
    return numbered(last);
  }
  return std::nullopt;
}

}  // namespace ckptfs::ops
