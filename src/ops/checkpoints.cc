#include "ops/checkpoints.h"

#include <sys/stat.h>

#include <algorithm>
#include <queue>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "ops/checkpoint_names.h"
#include "ops/completeness.h"
#include "ops/framework_rules.h"
#include "ops/provenance.h"
#include "ops/tree_paths.h"

namespace ckptfs::ops {
namespace {

constexpr size_t kSavesCompared = 2;

struct Candidate {
  std::string path;
  Ino ino;
  std::vector<uint64_t> steps;
};
using Series = std::vector<Candidate>;  // oldest first

// Runs `look`, and returns what in the files kept it from finishing: damage, nonsense, or their
// removal meanwhile. A failure of the machine must not pass for an incomplete save.
std::string obstacle_to(const std::function<void()>& look) {
  try {
    look();
    return "";
  } catch (const Error& error) {
    const std::set<int> codes{ENOENT, EINVAL, ENODATA, EFBIG, ENOTSUP};
    if (!error.is_unreadable() && !codes.contains(error.code())) throw;
    return fmt::format("it cannot be read: {}", error.what());
  }
}

bool has_step_folders(const FolderListing& folder) {
  return std::ranges::any_of(folder.entries(), [](const auto& entry) {
    return S_ISDIR(entry.second.mode) && is_step_name(entry.first);
  });
}

// Trainer's final model lies beside its checkpoints, but DeepSpeed's step lies inside one.
bool is_plainly_a_tag(const FolderListing& folder) {
  if (folder.has(kTrainerState) && folder.has("latest")) return true;
  if (number_between("checkpoint-", folder.name())) return true;
  return has_framework_layout(folder) && !has_step_folders(folder);
}

// For a folder without a step in its name: one checkpoint, or a place where they are kept?
bool is_one_checkpoint(const FolderListing& folder) {
  if (is_plainly_a_tag(folder) || folder.has("model_index.json")) return true;
  if (has_step_folders(folder) || folder.name() == "checkpoints") return false;
  bool has_state = false;
  for (const auto& [name, entry] : folder.entries()) {
    if (S_ISDIR(entry.mode)) continue;
    const auto file = folder.find(name);
    if (!file || !is_state_file(folder.tree(), name, *file)) continue;
    if (is_step_name(name) || name == "last.ckpt") return false;
    has_state = true;
  }
  return has_state;
}

// Sorts what a folder holds into series. It does not open folders that are named for a step.
class CandidateSearch {
 public:
  explicit CandidateSearch(SearchDepth depth) : depth_(depth) {}

  std::vector<Series> run(const FolderListing& top) && {
    const bool is_tag = is_step_name(top.name()) ? is_one_checkpoint(top) : is_plainly_a_tag(top);
    if (is_tag) return {{{top.path(), find_path(top.tree(), top.path()).ino, {}}}};
    search(top);
    std::vector<Series> all;
    for (auto& [key, series] : series_) {
      std::ranges::stable_sort(series, {}, &Candidate::steps);
      all.push_back(std::move(series));
    }
    return all;
  }

 private:
  enum class Role : uint8_t { none, checkpoint, keeps_checkpoints };

  static Role folder_role(const FolderListing& parent, const std::string& name, Ino ino) {
    if (is_log_folder_name(name) || name.starts_with("eval")) return Role::none;
    if (is_step_name(name) || name.find(".orbax-checkpoint-tmp") != std::string::npos) {
      return Role::checkpoint;
    }
    const FolderListing folder(parent.tree(), join_path(parent.path(), name), ino);
    return is_one_checkpoint(folder) ? Role::checkpoint : Role::keeps_checkpoints;
  }

  static bool is_loose_checkpoint(Tree& tree, const std::string& name, const Inode& file) {
    return S_ISREG(file.mode) && !is_companion_name(name) && is_state_file(tree, name, file);
  }

  // Such as last.ckpt, whose target is a candidate under its own name.
  static bool is_alias(const FolderListing& folder, Ino target) {
    return std::ranges::any_of(folder.entries(),
                               [&](const auto& entry) { return entry.second.ino == target; });
  }

  void search(const FolderListing& folder) {
    const bool files_are_parts = has_framework_layout(folder);
    std::vector<DirectoryEntry> deeper;
    bool has_steps = false;
    for (const auto& named : folder.entries()) {
      const DirectoryEntry& entry = named.second;
      if (entry.name.starts_with('.')) continue;  // drafts and temporary files among them
      obstacle_to([&] {
        std::optional<Inode> inode = Inode{.ino = entry.ino, .mode = entry.mode};
        if (S_ISLNK(entry.mode)) inode = folder.find(entry.name);
        if (!inode || (S_ISLNK(entry.mode) && is_alias(folder, inode->ino))) return;
        if (S_ISDIR(inode->mode)) {
          const Role role = folder_role(folder, entry.name, inode->ino);
          if (role == Role::keeps_checkpoints && S_ISDIR(entry.mode)) deeper.push_back(entry);
          if (role != Role::checkpoint) return;
        } else if (files_are_parts || !is_loose_checkpoint(folder.tree(), entry.name, *inode)) {
          return;
        }
        has_steps |= add(folder.path(), entry.name, inode->ino);
      });
    }
    if (has_steps && depth_ == SearchDepth::until_steps) return;
    for (const DirectoryEntry& entry : deeper) {
      obstacle_to([&] {
        search({folder.tree(), join_path(folder.path(), entry.name), entry.ino});
      });
    }
  }

  // Returns whether the name holds a step.
  bool add(const std::string& folder, const std::string& name, Ino ino) {
    const StepName parsed = parse_step_name(name);
    series_[{folder, parsed.series}].push_back({join_path(folder, name), ino, parsed.steps});
    return !parsed.steps.empty();
  }

  const SearchDepth depth_;
  std::map<std::pair<std::string, std::string>, Series> series_;
};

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
  Contender contender{0, &series, index};
  obstacle_to([&] {
    const Inode inode = tree.attributes(series[index].ino);
    contender.written = inode.mtime;
    if (!S_ISDIR(inode.mode)) return;
    contender.written =
        TagFiles(tree, series[index].path, inode.ino).written().value_or(inode.mtime);
  });
  return contender;
}

std::string why_loose_file_is_incomplete(Tree& tree, const std::string& path, const Inode& file) {
  const std::string reason = why_file_is_incomplete(tree, base_name(path), file);
  if (!reason.empty()) return "it " + reason;
  if (file.size == 0) return "it is empty";
  // Paddle keeps the optimizer in a second file of the same name.
  if (!path.ends_with(".pdparams")) return "";
  const std::string twin = path.substr(0, path.rfind('.')) + ".pdopt";
  const auto optimizer = tree.resolve(twin);
  if (!optimizer || !S_ISREG(optimizer->mode)) return "";
  const std::string other = why_file_is_incomplete(tree, base_name(twin), *optimizer);
  return other.empty() ? "" : fmt::format("{} {}", base_name(twin), other);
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

// A writable snapshot is there to be resumed from, so it counts as a save.
std::string command_that_made(Tree& tree, const Checkpoint& checkpoint) {
  if (checkpoint.inode.frozen) return std::string(kSnapshotCommand);
  const std::optional<Provenance> origin = provenance_of(tree, checkpoint.inode.ino);
  const bool holds =
      origin && origin->made_by != kSnapshotCommand && checkpoint.written <= origin->time;
  return holds ? origin->made_by : "";
}

Checkpoint examine(Tree& tree, const Contender& contender, bool is_trainer_run) {
  Checkpoint found{.path = contender.candidate().path, .written = contender.written};
  const std::string obstacle = obstacle_to([&] {
    found.inode = tree.attributes(contender.candidate().ino);
    found.lacks_trainer_state = is_trainer_run;
    found.made_by = command_that_made(tree, found);
    if (!S_ISDIR(found.inode.mode)) {
      found.why_incomplete = why_loose_file_is_incomplete(tree, found.path, found.inode);
      return;
    }
    const TagFiles tag(tree, found.path, found.inode.ino);
    found.why_incomplete = tag.why_incomplete(saves_before(tree, contender));
    found.lacks_trainer_state = is_trainer_run && !tag.top().has(kTrainerState);
  });
  if (!obstacle.empty()) found.why_incomplete = obstacle;
  return found;
}

// Whether Trainer has finished a checkpoint directly in the folder.
bool is_trainer_run(const FolderListing& folder) {
  size_t looked_at = 0;
  for (const auto& [name, entry] : folder.entries()) {
    if (!number_between("checkpoint-", name)) continue;
    if (folder.find(join_path(name, kTrainerState))) return true;
    if (++looked_at > kSavesCompared) break;
  }
  return false;
}

}  // namespace

void visit_checkpoints(Tree& tree, const std::string& path, Newest order,
                       const std::function<bool(const Checkpoint&)>& visit, SearchDepth depth) {
  const Inode top = find_path(tree, path);
  if (!S_ISDIR(top.mode)) fail(ENOTDIR, "{} is not a folder; name the one that holds it", path);
  const FolderListing folder(tree, path, top.ino);
  const std::vector<Series> all = CandidateSearch(depth).run(folder);
  const bool is_trainers = is_trainer_run(folder);

  // By step, a save contends only once the next one of its series has been visited.
  std::priority_queue<Contender> queue;
  for (const Series& series : all) {
    const size_t first = order == Newest::by_step ? series.size() - 1 : 0;
    for (size_t i = first; i < series.size(); ++i) queue.push(contender_at(tree, series, i));
  }
  while (!queue.empty()) {
    const Contender next = queue.top();
    queue.pop();
    if (!visit(examine(tree, next, is_trainers))) return;
    if (order == Newest::by_step && next.index > 0) {
      queue.push(contender_at(tree, *next.series, next.index - 1));
    }
  }
}

std::vector<std::string> checkpoint_paths(Tree& tree) {
  std::vector<std::string> paths;
  for (Series& series : CandidateSearch(SearchDepth::every_folder).run({tree, "", kRootIno})) {
    for (Candidate& candidate : series) paths.push_back(std::move(candidate.path));
  }
  return paths;
}

}  // namespace ckptfs::ops
