#include "checkpoint/completeness.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "checkpoint/attempts.h"
#include "checkpoint/frameworks/framework.h"
#include "checkpoint/names.h"
#include "vfs/paths.h"

namespace ckptfs::checkpoint {
namespace {

// A file cut before this many bytes may not yet show its format.
constexpr uint64_t kSignatureBytes = 16;
// A second or two. What is fetched for it stays cached for the job that resumes.
constexpr uint64_t kMostBytesTried = 256 * kMiB;

bool is_needed_to_load(std::string_view name) {
  return is_state_name(name) || ask_frameworks(&Framework::is_metadata, name);
}

bool is_counted_by_its_save(std::string_view name) {
  const bool has_count = parse_shard_name(name) || ask_frameworks(&Framework::is_rank_file, name);
  return has_count && !name.starts_with("shard-");
}

bool is_file_damaged(Tree& tree, const Inode& file) {
  if (!S_ISREG(file.mode)) return false;
  try {
    const auto view = tree.view(file.ino);
    view->layout();
    if (view->size() <= kMiB) view->read_slices(0, kMiB, nullptr);
    return view->has_known_damage();
  } catch (const Error& error) {
    if (!error.is_unreadable()) throw;
    return true;
  }
}

}  // namespace

void require_readable(Tree& tree, const Inode& top) {
  std::vector<Inode> files;
  if (S_ISREG(top.mode)) files.push_back(top);
  if (S_ISDIR(top.mode)) {
    walk_below(tree, top.ino, [&](Ino /*directory*/, const std::string& name, const Inode& inode) {
      if (S_ISREG(inode.mode) && !is_log_file_name(name)) files.push_back(inode);
    });
  }
  std::ranges::sort(files, {}, &Inode::size);
  uint64_t total = 0;
  for (const Inode& file : files) {
    const auto view = tree.view(file.ino);
    total += view->size();
    if (total > kMostBytesTried && !view->is_in_doubt()) continue;
    ReadAhead ahead;
    for (uint64_t offset = 0; offset < view->size(); offset += kMiB) {
      view->read_slices(offset, kMiB, &ahead);
    }
  }
}

bool is_damaged(Tree& tree, const Inode& top) {
  if (!S_ISDIR(top.mode)) return is_file_damaged(tree, top);
  bool found = false;
  walk_below(tree, top.ino, [&](Ino /*directory*/, const std::string& name, const Inode& inode) {
    found = found || (!is_log_file_name(name) && is_file_damaged(tree, inode));
  });
  return found;
}

bool is_state_file(Tree& tree, std::string_view name, const Inode& file) {
  if (name.starts_with('.') || final_name_of(name) || is_log_file_name(name)) return false;
  if (is_state_name(name) || ask_frameworks(&Framework::is_state, name)) return true;
  if (!S_ISREG(file.mode) || name.ends_with(".json") || name.ends_with(".txt")) return false;
  // Bare arrays are more often results or data than weights.
  if (name.ends_with(".npy") || name.ends_with(".npz") || name.ends_with(".pkl")) return false;
  try {
    const auto layout = tree.view(file.ino)->layout();
    // A model that was exported for inference is not one that training resumes from.
    if (layout->format == "onnx" || ask_frameworks(&Framework::is_no_state, name, *layout)) {
      return false;
    }
    return !layout->tensors.empty() || (layout->truncated && is_step_name(name));
  } catch (const Error& error) {
    if (!error.is_unreadable() && error.code() != ENOENT) throw;
    return false;
  }
}

std::string why_file_is_incomplete(Tree& tree, std::string_view name, const Inode& file) {
  const auto view = tree.view(file.ino);
  if (const Flaw flaw = view->flaw(); flaw != Flaw::none) return std::string(describe(flaw));
  if (view->has_known_damage()) return "is damaged; see `ckptfs verify`";
  if (view->size() == 0) {
    return is_needed_to_load(name) && !ask_frameworks(&Framework::may_be_empty, name) ? "is empty"
                                                                                      : "";
  }
  const bool needs_format =
      name.ends_with(".safetensors") || (is_state_name(name) && view->size() < kSignatureBytes);
  return needs_format && view->layout()->format.empty() ? "has no whole header" : "";
}

std::string why_file_beside_is_incomplete(Tree& tree, std::string_view path,
                                          std::string_view name) {
  const auto file = follow_path(tree, kRootIno, join_path(parent_path(path), name));
  if (!file || !S_ISREG(file->mode)) return "";
  const std::string reason = why_file_is_incomplete(tree, name, *file);
  return reason.empty() ? "" : fmt::format("{} {}", name, reason);
}

TagFiles::TagFiles(Tree& tree, const std::string& path, Ino ino)
    : attempt_start_(attempt_start(tree, ino)) {
  folders_.emplace_back(tree, path, ino);
  for (size_t folder = 0; folder < folders_.size(); ++folder) add_entries(folder);
}

void TagFiles::add_entries(size_t folder) {
  const Folder listing = folders_[folder];  // a copy, since folders_ grows below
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
    // What a link leads to was not saved with the tag, and may well be older.
    if (attempt_start_ != 0 && inode->mtime < attempt_start_ && S_ISREG(entry.mode) &&
        (is_state || ask_frameworks(&Framework::is_metadata, name))) {
      folders_[folder].leave_out(name);
      left_out_.push_back({folder, name, *inode, is_state});
      continue;
    }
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
    const bool matters = is_needed_to_load(*final_name);
    return matters && !folders_[member.folder].has(*final_name) ? kLeftOver : "";
  }
  if (S_ISLNK(member.inode.mode)) {
    // What lies outside the store cannot be checked, and is taken on trust.
    return member.is_state && !member.inode.target.starts_with('/') ? "is a broken link" : "";
  }
  return why_file_is_incomplete(top().tree(), member.name, member.inode);
}

std::map<std::string, TagFiles::Kind> TagFiles::state_by_pattern() const {
  std::map<std::string, Kind> kinds;
  for (const Member& member : members_) {
    if (!member.is_state && !ask_frameworks(&Framework::is_resume_file, member.name)) continue;
    const std::string path = path_in_tag(member.folder, member.name);
    // Steps and the number of shards vary.
    Kind& kind = kinds.try_emplace(without_digits(path), Kind{path}).first->second;
    kind.largest = std::max(kind.largest, member.inode.size);
    if (!is_counted_by_its_save(member.name)) ++kind.count;
  }
  return kinds;
}

std::string TagFiles::why_less_than(std::span<const TagFiles> earlier) const {
  if (earlier.empty() || ask_frameworks(&Framework::has_end_marker, top())) return "";
  const auto own = state_by_pattern();
  auto usual = earlier.front().state_by_pattern();
  // A file of a new kind shows that the writer has changed its ways.
  if (!std::ranges::all_of(own, [&](const auto& file) { return usual.contains(file.first); })) {
    return "";
  }
  for (const TagFiles& other : earlier.subspan(1)) {
    const auto also = other.state_by_pattern();
    std::erase_if(usual, [&](const auto& file) { return !also.contains(file.first); });
    for (auto& [pattern, kind] : usual) kind.count = std::min(kind.count, also.at(pattern).count);
  }
  const std::string_view before = earlier.front().top().name();
  for (const auto& [pattern, kind] : usual) {
    const auto found = own.find(pattern);
    if (found == own.end()) {
      return fmt::format("it has nothing like the {} of {}", kind.first_path, before);
    }
  }
  // A job that went on with fewer ranks gives each of them more to save.
  const bool has_grown = std::ranges::any_of(usual, [&](const auto& file) {
    const uint64_t size = file.second.largest;
    return own.at(file.first).count < file.second.count &&
           own.at(file.first).largest > size + size / 16;
  });
  for (const auto& [pattern, kind] : usual) {
    if (has_grown || own.at(pattern).count >= kind.count) continue;
    return fmt::format("it has {} of the {} files like {} that {} has", own.at(pattern).count,
                       kind.count, kind.first_path, before);
  }
  return "";
}

// Where nothing records which files a save has, its loader takes those that it finds.
bool TagFiles::would_be_loaded(const Member& left_out) const {
  if (!left_out.is_state || ask_frameworks(&Framework::has_end_marker, top()) ||
      ask_frameworks(&Framework::is_rank_file, left_out.name) || parse_shard_name(left_out.name)) {
    return false;
  }
  return is_companion_name(left_out.name) ||
         state_by_pattern().contains(without_digits(path_in_tag(left_out.folder, left_out.name)));
}

std::string TagFiles::why_incomplete(std::span<const TagFiles> earlier) const {
  std::string reason = why_own_files_fall_short(earlier);
  const auto old = std::ranges::find_if(
      left_out_, [&](const Member& one) { return !reason.empty() || would_be_loaded(one); });
  if (old == left_out_.end()) return reason;
  return fmt::format(
      "{}{} is from an earlier attempt at this save and does not count; if it belongs, run "
      "`setfattr -x {}` on the tag",
      reason.empty() ? "" : reason + ". ", path_in_tag(old->folder, old->name), kAttemptAttribute);
}

std::string TagFiles::why_own_files_fall_short(std::span<const TagFiles> earlier) const {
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
    const std::string reason =
        final_name ? "" : ask_frameworks(&Framework::why_shards_are_missing, folders_[folder]);
    if (!reason.empty()) return where.empty() ? reason : fmt::format("{}: {}", where, reason);
  }
  const Folder* previous = !earlier.empty() && earlier[0].written() ? &earlier[0].top() : nullptr;
  std::string reason = ask_frameworks(&Framework::why_save_did_not_end, top(), previous);
  if (!reason.empty()) return reason;
  const bool has_weights = std::ranges::any_of(members_, [](const Member& member) {
    return ask_frameworks(&Framework::stands_for_weights, member.name) ||
           (member.is_state && !is_companion_name(member.name));
  });
  return has_weights ? why_less_than(earlier) : "it holds no weights";
}

}  // namespace ckptfs::checkpoint
