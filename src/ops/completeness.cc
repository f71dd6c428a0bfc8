#include "ops/completeness.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "ops/checkpoint_names.h"
#include "ops/framework_rules.h"
#include "store/health/suspects.h"
#include "store/store.h"

namespace ckptfs::ops {
namespace {

// A file cut before this many bytes may not yet show its format.
constexpr uint64_t kSignatureBytes = 16;

std::string words_for(Flaw flaw) {
  switch (flaw) {
    case Flaw::interrupted:
      return "was interrupted by a crash or a failed write";
    case Flaw::unwritten:
      return "has parts that were never written";
    case Flaw::truncated:
      return "is cut short";
    case Flaw::writing:
      return "is still being written";
    case Flaw::none:
      break;
  }
  return "";
}

}  // namespace

bool is_state_file(Tree& tree, std::string_view name, const Inode& file) {
  if (name.starts_with('.') || final_name_of(name) || is_log_file_name(name)) return false;
  if (is_state_name(name) || name == "manifest.ocdbt") return true;
  if (!S_ISREG(file.mode) || name.ends_with(".json") || name.ends_with(".txt")) return false;
  // Bare arrays are more often results or data than weights.
  if (name.ends_with(".npy") || name.ends_with(".npz") || name.ends_with(".pkl")) return false;
  try {
    const auto layout = tree.view(file.ino)->layout();
    return !layout->tensors.empty() || (layout->truncated && is_step_name(name));
  } catch (const Error& error) {
    if (!error.is_unreadable() && error.code() != ENOENT) throw;
    return false;
  }
}

std::string why_file_is_incomplete(Tree& tree, std::string_view name, const Inode& file) {
  const auto view = tree.view(file.ino);
  if (const auto* content = dynamic_cast<const Content*>(view.get())) {
    if (const Flaw flaw = content->flaw(); flaw != Flaw::none) return words_for(flaw);
    if (has_known_damage(tree.store(), *content)) return "is damaged; see `ckptfs verify`";
  }
  if (view->size() == 0) {
    // A rank with nothing to save leaves an empty .distcp file. The metadata tells which may.
    const bool needs_bytes = is_state_name(name) || is_metadata_name(name);
    return needs_bytes && !name.ends_with(".distcp") ? "is empty" : "";
  }
  const bool needs_format =
      name.ends_with(".safetensors") || (is_state_name(name) && view->size() < kSignatureBytes);
  return needs_format && view->layout()->format.empty() ? "has no whole header" : "";
}

TagFiles::TagFiles(Tree& tree, const std::string& path, Ino ino) {
  folders_.emplace_back(tree, path, ino);
  for (size_t folder = 0; folder < folders_.size(); ++folder) add_entries(folder);
}

void TagFiles::add_entries(size_t folder) {
  const FolderListing listing = folders_[folder];  // a copy, since folders_ grows below
  Tree& tree = listing.tree();
  for (const auto& [name, entry] : listing.entries()) {
    if (S_ISDIR(entry.mode)) {
      if (name.starts_with('.') || is_log_folder_name(name)) continue;
      folders_.emplace_back(tree, join_path(listing.path(), name), entry.ino);
      continue;
    }
    if (is_log_file_name(name)) continue;
    auto inode = listing.find(name);
    if (!inode) inode = tree.attributes(entry.ino);
    if (!S_ISREG(inode->mode) && !S_ISLNK(inode->mode)) continue;
    const bool is_state = is_state_file(tree, name, *inode);
    if (is_state) written_ = std::max(written_.value_or(inode->mtime), inode->mtime);
    members_.push_back({folder, name, *inode, is_state});
  }
}

std::string TagFiles::path_in_tag(size_t folder, std::string_view name) const {
  std::string_view below = std::string_view(folders_[folder].path()).substr(top().path().size());
  if (below.starts_with('/')) below.remove_prefix(1);
  return join_path(below, name);
}

// A killed save leaves its temporary file for good, even when the tag is saved again. That file has
// its full length from the start, so one of equal length is the file it was meant to replace.
bool TagFiles::is_superseded(const Member& temporary) const {
  return std::ranges::any_of(members_, [&](const Member& other) {
    return other.folder == temporary.folder && other.is_state &&
           other.name.ends_with(".safetensors") &&
           (other.inode.size == temporary.inode.size || other.inode.mtime > temporary.inode.mtime);
  });
}

std::string TagFiles::why_member_is_incomplete(const Member& member) const {
  constexpr const char* kLeftOver = "has not been given its final name";
  if (is_safetensors_temporary(member.name)) return is_superseded(member) ? "" : kLeftOver;
  if (const auto final_name = final_name_of(member.name)) {
    const bool matters = is_state_name(*final_name) || is_metadata_name(*final_name);
    return matters && !folders_[member.folder].has(*final_name) ? kLeftOver : "";
  }
  if (S_ISLNK(member.inode.mode)) {
    // What lies outside the store cannot be checked, and is taken on trust.
    return member.is_state && !member.inode.target.starts_with('/') ? "is a broken link" : "";
  }
  return why_file_is_incomplete(top().tree(), member.name, member.inode);
}

// Without digits, since steps and the number of shards vary.
std::map<std::string, std::string> TagFiles::state_by_role() const {
  std::map<std::string, std::string> paths;
  for (const Member& member : members_) {
    if (!member.is_state && member.name != kTrainerState) continue;
    const std::string path = path_in_tag(member.folder, member.name);
    std::string role = path;
    std::erase_if(role, [](char c) { return c >= '0' && c <= '9'; });
    paths.emplace(role, path);
  }
  return paths;
}

std::string TagFiles::why_less_than(std::span<const TagFiles> earlier) const {
  if (earlier.empty() || has_end_marker(top())) return "";
  const auto own = state_by_role();
  auto usual = earlier.front().state_by_role();
  // A file of a new kind shows that the writer has changed its ways.
  if (!std::ranges::all_of(own, [&](const auto& file) { return usual.contains(file.first); })) {
    return "";
  }
  for (const TagFiles& other : earlier.subspan(1)) {
    const auto also = other.state_by_role();
    std::erase_if(usual, [&](const auto& file) { return !also.contains(file.first); });
  }
  for (const auto& [role, path] : usual) {
    if (own.contains(role)) continue;
    return fmt::format("it has nothing like the {} of {}", path, earlier.front().top().name());
  }
  return "";
}

std::string TagFiles::why_incomplete(std::span<const TagFiles> earlier) const {
  if (final_name_of(top().name())) return "it has not been given its final name";
  for (const Member& member : members_) {
    const std::string reason = why_member_is_incomplete(member);
    if (!reason.empty()) return path_in_tag(member.folder, member.name) + " " + reason;
  }
  for (size_t folder = 0; folder < folders_.size(); ++folder) {
    const std::string where = path_in_tag(folder, "");
    const auto final_name = final_name_of(folders_[folder].name());
    if (final_name && !folders_[folder].find(join_path("..", *final_name))) {
      return where + " has not been given its final name";
    }
    const std::string reason = final_name ? "" : why_shards_are_missing(folders_[folder]);
    if (!reason.empty()) return where.empty() ? reason : fmt::format("{}: {}", where, reason);
  }
  const bool follows_other_writer =
      !earlier.empty() && earlier.front().written() && !earlier.front().top().has(kTrainerState);
  std::string reason = why_save_did_not_end(top(), follows_other_writer);
  if (!reason.empty()) return reason;
  const bool has_weights = std::ranges::any_of(members_, [](const Member& member) {
    return member.name == "_METADATA" || (member.is_state && !is_companion_name(member.name));
  });
  return has_weights ? why_less_than(earlier) : "it holds no weights";
}

}  // namespace ckptfs::ops
