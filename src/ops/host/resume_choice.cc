#include "ops/host/resume_choice.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/subpath.h"
#include "base/text.h"
#include "checkpoint/latest.h"
#include "checkpoint/names.h"
#include "vfs/paths.h"

namespace ckptfs::ops {
namespace {

// What a tracker must say to name `tag`, if it names another save. Other bare numbers than
// Megatron's may count anything.
std::optional<std::string> retargeted(Tree& tree, std::string_view tracker, std::string text,
                                      const std::string& tag) {
  const std::string_view named = checkpoint::name_pointed_to(text);
  const checkpoint::StepName wanted = checkpoint::place_in_series(base_name(tag));
  std::string name(base_name(tag));
  if (tracker == checkpoint::kIterationTrackerName) {
    if (!is_all_digits(named) || wanted.steps.empty()) return std::nullopt;
    name = std::to_string(wanted.steps.back());
  } else {
    const bool is_sibling = !named.empty() && tree.resolve(join_path(parent_path(tag), named));
    const bool is_of_series =
        !is_all_digits(named) && checkpoint::place_in_series(named).series == wanted.series;
    if (!is_sibling && !is_of_series) return std::nullopt;
  }
  if (name == named) return std::nullopt;
  text.replace(named.data() - text.data(), named.size(), name);
  return text;
}

}  // namespace

ResumeChoice choose_for_resuming(Tree& tree, const std::string& run, const std::string& tag) {
  if (!path_below(run, tag)) fail(EINVAL, "{} is not in {}", tag, run);
  find_path(tree, tag);
  std::set<std::string, std::less<>> partners;
  const auto note_partners = [&](const checkpoint::FoundTag& found) {
    for (const std::string& name : found.partners) partners.emplace(base_name(name));
    return false;
  };
  checkpoint::visit_checkpoints(tree, run, checkpoint::Newest::by_step, note_partners,
                                checkpoint::SearchDepth::every_folder,
                                [&](const std::string& path) { return path == tag; });
  const std::vector<std::string> tags = checkpoint::checkpoint_paths(tree, run);
  const auto is_needed = [&](const std::string& path, const Inode& inode, std::string_view chosen) {
    const std::string_view name = base_name(path);
    if (name == chosen || partners.contains(name)) return true;
    if (S_ISLNK(inode.mode)) return checkpoint::name_pointed_to(inode.target) == chosen;
    if (S_ISDIR(inode.mode)) {
      const auto is_inside = [&](const std::string& other) {
        return path_below(path, other).has_value();
      };
      return !name.starts_with('.') && !checkpoint::names_a_tag(name) &&
             std::ranges::none_of(tags, is_inside);
    }
    if (!checkpoint::is_state_name(name)) return true;
    // State without a step, such as optimizer.pt and some trackers, belongs to the last save.
    return checkpoint::is_companion_name(name) && checkpoint::place_in_series(name).steps.empty();
  };
  ResumeChoice choice;
  for (std::string_view path = tag; path != run; path = parent_path(path)) {
    const std::string above(parent_path(path));
    const Ino folder = find_path(tree, above).ino;
    for (const DirectoryEntry& entry : tree.list(folder)) {
      const Inode inode = tree.lookup(folder, entry.name).value_or(Inode());
      if (!is_needed(join_path(above, entry.name), inode, base_name(path))) {
        choice.left_out.emplace(folder, entry.name);
      } else if (S_ISREG(inode.mode) && checkpoint::is_text_tracker(entry.name, inode.size)) {
        const std::string text = checkpoint::read_as_text(*tree.view(inode.ino), entry.name);
        if (const auto other = retargeted(tree, entry.name, text, tag))
          choice.trackers[{folder, entry.name}] = *other;
      }
    }
  }
  return choice;
}

}  // namespace ckptfs::ops
