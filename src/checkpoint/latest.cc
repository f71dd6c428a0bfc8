#include "checkpoint/latest.h"

#include <sys/stat.h>

#include <algorithm>
#include <queue>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/loose_files.h"
#include "checkpoint/names.h"
#include "checkpoint/provenance.h"
#include "checkpoint/thinning/record.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

constexpr size_t kSavesCompared = 2;

// The latest mtime of its state; 0 if it is gone.
Time time_written(Tree& tree, const std::string& path, Ino ino) {
  Time written = 0;
  try {
    obstacle_to([&] {
      const Inode inode = tree.attributes(ino);
      written = inode.mtime;
      if (S_ISDIR(inode.mode)) written = TagFiles(tree, path, ino).written().value_or(written);
    });
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
  }
  return written;
}

Time time_written(Tree& tree, const std::string& path) {
  const std::optional<Inode> inode = follow_path(tree, kRootIno, path);
  return inode ? time_written(tree, path, inode->ino) : 0;
}

// A candidate whose time is known, waiting for its turn.
struct Contender {
  Time written;
  const Series* series;
  size_t index;

  const Candidate& candidate() const { return (*series)[index]; }
  bool operator<(const Contender& other) const {
    if (written != other.written) return written < other.written;
    return natural_less(candidate().path, other.candidate().path);
  }
};

Contender contender_at(Tree& tree, const Series& series, size_t index) {
  return {time_written(tree, series[index].path, series[index].ino), &series, index};
}

std::vector<TagFiles> saves_before(Tree& tree, const Contender& contender) {
  std::vector<TagFiles> earlier;
  for (size_t back = 1; back <= std::min(kSavesCompared, contender.index); ++back) {
    const Candidate& other = (*contender.series)[contender.index - back];
    obstacle_to([&] {
      if (S_ISDIR(tree.attributes(other.ino).mode))
        earlier.emplace_back(tree, other.path, other.ino);
    });
  }
  return earlier;
}

std::string why_loose_candidate_is_incomplete(Tree& tree, const Contender& contender,
                                              const Inode& file) {
  std::vector<LooseSave> saves;
  for (size_t back = 0; back <= std::min(kSavesCompared, contender.index); ++back) {
    const Candidate& one = (*contender.series)[contender.index - back];
    saves.push_back({one.path, one.partners});
  }
  return why_loose_save_is_incomplete(tree, saves[0], file, std::span(saves).subspan(1));
}

// An optimizer's file or a tracker is no checkpoint, not even an incomplete one.
bool may_hold_weights(Tree& tree, const Candidate& candidate) {
  bool holds = true;
  try {
    obstacle_to([&] {
      const Inode inode = tree.attributes(candidate.ino);
      holds = S_ISDIR(inode.mode) ||
              content_of_file(tree, base_name(candidate.path), inode) == FileContent::weights;
    });
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
  }
  return holds;
}

// Not time_written(), which may ask the remote.
Time last_mtime_in(const IndexView& index, Ino top, bool (*counts)(std::string_view name)) {
  const Inode inode = index.find(top).value_or(Inode());
  if (!S_ISDIR(inode.mode)) return inode.mtime;
  Time written = 0;
  index.walk(top, [&](const std::string& path, const Inode& file) {
    if (S_ISREG(file.mode) && counts(base_name(path))) written = std::max(written, file.mtime);
  });
  return written;
}

// The last saved of those before it in its series, if that was after it.
std::optional<std::string> lower_step_saved_later(Tree& tree, const Contender& chosen) {
  const IndexView index = tree.store().read();
  std::optional<std::string> path;
  Time last = chosen.written;
  for (const Candidate& other : std::span(*chosen.series).first(chosen.index)) {
    const Time written = last_mtime_in(index, other.ino, is_state_name);
    if (written <= last || other.steps == chosen.candidate().steps) continue;
    last = written;
    path = other.path;
  }
  return path;
}

// A writable snapshot is there to be resumed from, so it counts as a save.
std::string command_that_made(Tree& tree, const FoundTag& checkpoint) {
  if (checkpoint.inode.frozen) return std::string(kSnapshotCommand);
  const std::optional<Provenance> origin = provenance_of(tree, checkpoint.inode.ino);
  const bool holds =
      origin && origin->made_by != kSnapshotCommand && checkpoint.written <= origin->time;
  return holds ? origin->made_by : "";
}

FoundTag examine(Tree& tree, const Contender& contender, bool is_trainer_run) {
  FoundTag found{.path = contender.candidate().path,
                 .written = contender.written,
                 .partners = contender.candidate().partners};
  const std::string obstacle = obstacle_to([&] {
    found.inode = tree.attributes(contender.candidate().ino);
    found.lacks_trainer_state = is_trainer_run;
    found.made_by = command_that_made(tree, found);
    if (has_word(base_name(found.path), {"ema"}) && !contender.candidate().partners.empty()) {
      found.why_not_resumable = "it is a moving average of the weights";
    }
    if (const auto record = thinning_in_force(tree, found.path, found.inode)) {
      found.is_thinned = true;
      found.why_incomplete = why_thinned_tag_is_incomplete(tree, found.path, found.inode, *record);
      return;
    }
    if (!S_ISDIR(found.inode.mode)) {
      found.why_incomplete = why_loose_candidate_is_incomplete(tree, contender, found.inode);
      return;
    }
    const TagFiles tag(tree, found.path, found.inode.ino);
    found.why_incomplete = tag.why_incomplete(saves_before(tree, contender));
    found.why_not_resumable = ask_frameworks(&Framework::why_not_resumable, tag.top());
    found.lacks_trainer_state = is_trainer_run && !tag.top().has_any([](Name name) {
      return ask_frameworks(&Framework::is_resume_file, name);
    });
  });
  if (!obstacle.empty()) found.why_incomplete = obstacle;
  return found;
}

// `visit` also gets a function that judges the checkpoint, and returns whether to go on.
using Judge = std::function<FoundTag()>;
void visit_candidates(Tree& tree, const std::string& path, Newest order, SearchDepth depth,
                      const std::function<bool(const Contender&, const Judge&)>& visit) {
  const Inode top = find_path(tree, path);
  if (!S_ISDIR(top.mode)) fail(ENOTDIR, "{} is not a folder; name the one that holds it", path);
  const Folder folder(tree, path, top.ino);
  const std::vector<Series> all = find_series(folder, depth);
  const bool needs_resume_file = ask_frameworks(&Framework::needs_resume_file, folder);

  // By step, a save contends only once the next one of its series has been visited.
  std::priority_queue<Contender> queue;
  for (const Series& series : all) {
    const size_t first = order == Newest::by_step ? series.size() - 1 : 0;
    for (size_t i = first; i < series.size(); ++i) queue.push(contender_at(tree, series, i));
  }
  while (!queue.empty()) {
    const Contender next = queue.top();
    queue.pop();
    if (may_hold_weights(tree, next.candidate()) &&
        !visit(next, [&] { return examine(tree, next, needs_resume_file); })) {
      return;
    }
    if (order == Newest::by_step && next.index > 0) {
      queue.push(contender_at(tree, *next.series, next.index - 1));
    }
  }
}

// With nothing to resume from, damage must not pass for a run that has not saved yet.
void note_damage(Tree& tree, LatestChoice& choice, const std::optional<std::string>& unreadable) {
  for (const auto& passed : choice.passed_over) {
    bool found = passed.first == unreadable;
    obstacle_to([&] { found = found || is_damaged(tree, find_path(tree, passed.first)); });
    if (!found) continue;
    choice.doubt = "every checkpoint is damaged or incomplete";
    choice.candidate = passed.first;
    return;
  }
}

}  // namespace

void visit_checkpoints(Tree& tree, const std::string& path, Newest order,
                       const std::function<bool(const FoundTag&)>& visit, SearchDepth depth,
                       const std::function<bool(const std::string& path)>& is_wanted) {
  visit_candidates(tree, path, order, depth, [&](const Contender& contender, const Judge& judge) {
    return (is_wanted && !is_wanted(contender.candidate().path)) || visit(judge());
  });
}

void visit_recent_tags(Tree& tree, size_t count,
                       const std::function<void(const FoundTag&)>& visit) {
  const std::vector<Series> all = find_series({tree, "", kRootIno}, SearchDepth::every_folder);
  std::priority_queue<Contender> queue;
  {
    const IndexView index = tree.store().read();
    for (const Series& series : all) {
      for (size_t i = 0; i < series.size(); ++i) {
        if (!S_ISDIR(index.find(series[i].ino).value_or(Inode()).mode)) continue;
        queue.push({last_mtime_in(index, series[i].ino, [](Name) { return true; }), &series, i});
      }
    }
  }
  for (; count > 0 && !queue.empty(); --count, queue.pop())
    visit(examine(tree, queue.top(), false));
}

std::vector<std::string> checkpoint_paths(Tree& tree, const std::string& folder) {
  const Folder top(tree, folder, find_path(tree, folder).ino);
  std::vector<std::string> paths;
  for (Series& series : find_series(top, SearchDepth::every_folder)) {
    for (Candidate& candidate : series) paths.push_back(std::move(candidate.path));
  }
  return paths;
}

LatestChoice choose_latest(Tree& tree, const std::string& folder, Newest order, bool reads) {
  LatestChoice choice;
  std::optional<std::string> first_unreadable;
  std::optional<size_t> first_made;
  const auto consider = [&](const Contender& contender, const Judge& judge) {
    const Candidate& candidate = contender.candidate();
    choice.candidate = candidate.path;
    const FoundTag found = judge();
    const std::string why_second_choice =
        found.made_by.empty() ? found.why_not_resumable
                              : fmt::format("`ckptfs {}` made it, not a trainer", found.made_by);
    if (found.is_thinned) {
      choice.candidate.reset();
      choice.passed_over.emplace_back(found.path, "it has only its weights left");
      return true;
    }
    std::string reason = found.why_incomplete;
    if (reason.empty() && reads && !found.lacks_trainer_state &&
        (why_second_choice.empty() || !first_made)) {
      reason = obstacle_to([&] { require_readable(tree, found.inode); });
      if (!reason.empty() && !first_unreadable) first_unreadable = found.path;
    }
    choice.candidate.reset();
    if (!reason.empty()) choice.unfinished.push_back(candidate.ino);
    if (reason.empty() && found.lacks_trainer_state) {
      reason = "Trainer cannot resume without trainer_state.json";
    }
    if (reason.empty() && why_second_choice.empty()) {
      choice.path = found.path;
      if (reads && order == Newest::by_step) {
        choice.saved_later = lower_step_saved_later(tree, contender);
      }
      return false;
    }
    if (reason.empty()) {
      if (!first_made) first_made = choice.passed_over.size();
      reason = why_second_choice;
    }
    choice.passed_over.emplace_back(found.path, reason);
    return true;
  };
  try {
    visit_candidates(tree, folder, order, SearchDepth::until_steps, consider);
    if (!choice.path && first_made) {
      choice.path = choice.passed_over[*first_made].first;
      choice.passed_over.resize(*first_made);
    }
    if (!choice.path) note_damage(tree, choice, first_unreadable);
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
    choice.doubt = error.what();
  }
  return choice;
}

KnownTag::KnownTag(Tree& tree, std::string path)
    : path_(std::move(path)), written_(time_written(tree, path_)) {}

bool KnownTag::is_older_than(Tree& tree, const std::string& other, Newest order) const {
  const StepName own = place_in_series(base_name(path_));
  const StepName its = place_in_series(base_name(other));
  const bool has_steps =
      parent_path(path_) == parent_path(other) && own.series == its.series && !own.steps.empty();
  if (order == Newest::by_step && has_steps) return own.steps < its.steps;
  return written_ < time_written(tree, other);
}

}  // namespace ckptfs::checkpoint
