#include "checkpoint/candidates.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/text.h"
#include "checkpoint/completeness.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

bool may_be_state_file(Tree& tree, std::string_view name, const Inode& file) {
  try {
    return is_state_file(tree, name, file);
  } catch (const Error& error) {
    if (!is_outage(error)) throw;
    return is_step_name(name);
  }
}

bool has_step_folders(const Folder& folder) {
  return std::ranges::any_of(folder.entries(), [](const auto& entry) {
    return S_ISDIR(entry.second.mode) && is_step_name(entry.first);
  });
}

bool is_plainly_a_tag(const Folder& folder) {
  if (ask_frameworks(&Framework::is_tag, folder)) return true;
  return ask_frameworks(&Framework::has_layout, folder) && !has_step_folders(folder);
}

// For a folder without a step in its name: one checkpoint, or a place where they are kept?
bool is_one_checkpoint(const Folder& folder) {
  if (is_plainly_a_tag(folder) || folder.has("model_index.json")) return true;
  if (has_step_folders(folder) || folder.name() == "checkpoints") return false;
  bool has_state = false;
  std::set<std::string> series;
  for (const auto& [name, entry] : folder.entries()) {
    if (S_ISDIR(entry.mode)) continue;
    const auto file = folder.find(name);
    if (!file || !may_be_state_file(folder.tree(), name, *file)) continue;
    if (is_step_name(name) || name == "last.ckpt") return false;
    has_state = true;
    const bool is_counted = !is_step_name(folder.name()) && !is_companion_name(name) &&
                            !ask_frameworks(&Framework::is_part_of_other_file, folder, name);
    if (is_counted && !series.insert(place_in_series(name).series).second) return false;
  }
  return has_state;
}

class CandidateSearch {
 public:
  explicit CandidateSearch(SearchDepth depth) : depth_(depth) {}

  std::vector<Series> run(const Folder& top) && {
    const bool is_tag = is_step_name(top.name()) ? is_one_checkpoint(top) : is_plainly_a_tag(top);
    if (is_tag) return {{{top.path(), find_path(top.tree(), top.path()).ino, {}}}};
    search(top);
    std::vector<Series> all;
    for (auto& [key, series] : series_) {
      // Of two with one step, the longer name is a copy's, as in step-5-backup.
      std::ranges::stable_sort(series, [](const Candidate& a, const Candidate& b) {
        return a.steps != b.steps ? a.steps < b.steps : a.path.size() > b.path.size();
      });
      all.push_back(std::move(series));
    }
    return all;
  }

 private:
  enum class Kind : uint8_t { none, checkpoint, keeps_checkpoints };

  static Kind kind_of_folder(const Folder& parent, const std::string& name, Ino ino) {
    if (is_log_folder_name(name) || name.starts_with("eval")) return Kind::none;
    if (is_step_name(name) || name.find(".orbax-checkpoint-tmp") != std::string::npos) {
      return Kind::checkpoint;
    }
    const Folder folder(parent.tree(), join_path(parent.path(), name), ino);
    return is_one_checkpoint(folder) ? Kind::checkpoint : Kind::keeps_checkpoints;
  }

  static bool is_loose_state(const Folder& folder, const std::string& name, const Inode& file) {
    return S_ISREG(file.mode) && !ask_frameworks(&Framework::is_part_of_other_file, folder, name) &&
           may_be_state_file(folder.tree(), name, file);
  }

  // Such as last.ckpt, whose target is a candidate under its own name.
  static bool is_alias(const Folder& folder, Ino target) {
    return std::ranges::any_of(folder.entries(),
                               [&](const auto& entry) { return entry.second.ino == target; });
  }

  void search(const Folder& folder) {
    const bool files_are_parts = ask_frameworks(&Framework::has_layout, folder);
    std::vector<DirectoryEntry> deeper;
    std::map<std::vector<uint64_t>, std::vector<std::string>> files_by_steps;
    bool has_steps = false;
    for (const auto& named : folder.entries()) {
      const DirectoryEntry& entry = named.second;
      if (entry.name.starts_with('.')) continue;  // drafts and temporary files among them
      obstacle_to([&] {
        std::optional<Inode> inode = Inode{.ino = entry.ino, .mode = entry.mode};
        if (S_ISLNK(entry.mode)) inode = folder.find(entry.name);
        if (!inode || (S_ISLNK(entry.mode) && is_alias(folder, inode->ino))) return;
        if (S_ISDIR(inode->mode)) {
          const Kind kind = kind_of_folder(folder, entry.name, inode->ino);
          if (kind == Kind::keeps_checkpoints && S_ISDIR(entry.mode)) deeper.push_back(entry);
          if (kind != Kind::checkpoint) return;
        } else {
          if (files_are_parts || !is_loose_state(folder, entry.name, *inode)) return;
          files_by_steps[place_in_series(entry.name).steps].push_back(entry.name);
          if (is_companion_name(entry.name)) return;
        }
        add(folder.path(), entry.name, inode->ino);
        has_steps |= is_step_name(entry.name);
      });
    }
    add_partners(folder.path(), files_by_steps);
    if (has_steps && depth_ == SearchDepth::until_steps) return;
    for (const DirectoryEntry& entry : deeper) {
      obstacle_to(
          [&] { search({folder.tree(), join_path(folder.path(), entry.name), entry.ino}); });
    }
  }

  void add(const std::string& folder, const std::string& name, Ino ino) {
    const StepName parsed = place_in_series(name);
    series_[{folder, parsed.series}].push_back({join_path(folder, name), ino, parsed.steps});
  }

  void add_partners(const std::string& folder,
                    const std::map<std::vector<uint64_t>, std::vector<std::string>>& by_steps) {
    constexpr size_t kMostPartners = 64;
    for (auto at = series_.lower_bound({folder, ""});
         at != series_.end() && at->first.first == folder; ++at) {
      for (Candidate& candidate : at->second) {
        const auto files = by_steps.find(candidate.steps);
        if (candidate.steps.empty() || files == by_steps.end()) continue;
        if (files->second.size() <= kMostPartners) candidate.partners = files->second;
        std::erase(candidate.partners, base_name(candidate.path));
      }
    }
  }

  const SearchDepth depth_;
  std::map<std::pair<std::string, std::string>, Series> series_;
};

}  // namespace

std::vector<Series> find_series(const Folder& top, SearchDepth depth) {
  return CandidateSearch(depth).run(top);
}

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

bool is_outage(const Error& error) {
  return error.code() == EREMOTEIO || error.code() == EACCES;
}

}  // namespace ckptfs::checkpoint
