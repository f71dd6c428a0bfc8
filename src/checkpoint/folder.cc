#include "checkpoint/folder.h"

#include <sys/stat.h>

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "vfs/paths.h"
#include "vfs/unlisted.h"

namespace ckptfs::checkpoint {
namespace {

// Where a path leads, and the inodes on the way there, the last included.
struct Way {
  std::optional<Inode> end;
  std::vector<Inode> passed;

  uint64_t hash() const {
    std::string all;
    for (const Inode& one : passed)
      all += fmt::format("{} {} {} {}/", one.ino, one.mode, one.uid, one.gid);
    return hash64(all);
  }
};

Way find_way(Tree& tree, Ino from, std::string_view path) {
  Way way;
  way.end = follow_path(tree, from, path, [&](Ino, std::string_view, const auto& found) {
    if (found && !S_ISLNK(found->mode)) way.passed.push_back(*found);
  });
  return way;
}

// Unlike follow_path(), it also finds the files of hidden folders.
std::optional<Inode> find_if_there(Tree& tree, const std::string& path) {
  try {
    return find_path(tree, path);
  } catch (const Error& error) {
    if (error.code() != ENOENT && error.code() != ELOOP) throw;
    return std::nullopt;
  }
}

Folder::Entries entries_in(Tree& tree, Ino directory) {
  Folder::Entries entries;
  for (DirectoryEntry& entry : tree.list(directory)) {
    // A virtual folder's listing has neither true numbers nor all types.
    if (Tree::is_virtual(directory)) {
      const std::optional<Inode> inode = tree.lookup(directory, entry.name);
      if (!inode) continue;
      entry.ino = inode->ino;
      entry.mode = inode->mode;
    }
    const bool holds_other_tags =
        entry.name == kHistoryName && is_kept_history(entry.name, tree.attributes(entry.ino));
    if (!holds_other_tags) entries.emplace(entry.name, entry);
  }
  return entries;
}

uint64_t hash_of_entries(const Folder::Entries& entries) {
  std::string all;
  for (const auto& [name, entry] : entries) all += fmt::format("{} {}/", name, entry.mode & S_IFMT);
  return hash64(all);
}

std::vector<std::string> files_among(Tree& tree, Ino directory, const Folder::Entries& entries) {
  std::vector<std::string> names;
  for (const auto& [name, entry] : entries) {
    uint32_t mode = entry.mode;
    if (S_ISLNK(mode)) mode = follow_path(tree, directory, name).value_or(Inode()).mode;
    if (S_ISREG(mode)) names.push_back(name);
  }
  std::ranges::sort(names, natural_less);
  return names;
}

uint64_t hash_of_names(const std::vector<std::string>& names) {
  std::string all;
  for (const std::string& name : names) all += name + '/';
  return hash64(all);
}

// Who can get at a file, or through a folder, as read bits.
uint32_t access_bits_of(const Inode& inode) {
  return S_ISDIR(inode.mode) ? (inode.mode & 0111) << 2 : inode.mode & 0444;
}

// Whether all who may read `lender` can get at `other`.
bool is_as_private_as(const Inode& lender, const Inode& other) {
  const uint32_t allowed = access_bits_of(other);
  if ((allowed & S_IROTH) != 0) return true;
  const bool shares_group = (allowed & S_IRGRP) != 0 && lender.gid == other.gid;
  return (lender.mode & S_IROTH) == 0 && ((lender.mode & S_IRGRP) == 0 || shares_group) &&
         (lender.uid == other.uid || shares_group);
}

}  // namespace

TagFile open_tag_file(Tree& tree, std::string path, const Inode& inode) {
  TagFile file{.path = std::move(path), .inode = inode, .view = tree.view(inode.ino)};
  file.identity = file.view->identity();
  file.layout = file.view->layout();
  return file;
}

std::string read_as_text(const FileView& file, std::string_view name, uint64_t limit) {
  const uint64_t size = file.size();
  if (size > limit) fail(EFBIG, "{} is larger than {}", name, format_size(limit));
  std::string text(size, '\0');
  file.read(0, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  return text;
}

struct Folder::Observations {
  struct Answer {
    uint64_t given;
    std::function<uint64_t()> ask_again;
  };
  std::map<std::pair<Ino, std::string>, Answer> answers;  // by subject and question
  std::map<Ino, Inode> used;  // the files that were opened, and the folders on the way
};

Folder::Folder(Tree& tree, std::string path, Ino directory)
    : tree_(&tree),
      directory_(directory),
      path_(std::move(path)),
      entries_(entries_in(tree, directory)) {}

Folder Folder::watched(Tree& tree, Ino directory) {
  Folder folder(tree, "", directory);
  folder.seen_ = std::make_shared<Observations>();
  return folder;
}

// The first answer stays, so that a change in the middle of a join is noticed.
void Folder::note(Ino subject, std::string question, uint64_t answer,
                  std::function<uint64_t()> ask_again) const {
  if (seen_)
    seen_->answers.insert({{subject, std::move(question)}, {answer, std::move(ask_again)}});
}

std::string_view Folder::name() const {
  return base_name(path_);
}

const Folder::Entries& Folder::entries() const {
  if (seen_) {
    note(directory_, "entries", hash_of_entries(entries_),
         [tree = tree_, ino = directory_] { return hash_of_entries(entries_in(*tree, ino)); });
  }
  return entries_;
}

bool Folder::has_any(const std::function<bool(std::string_view)>& matches) const {
  return std::ranges::any_of(entries(), [&](const auto& entry) { return matches(entry.first); });
}

std::vector<std::string> Folder::file_names() const {
  std::vector<std::string> names = files_among(*tree_, directory_, entries_);
  note(directory_, "files", hash_of_names(names), [tree = tree_, ino = directory_] {
    return hash_of_names(files_among(*tree, ino, entries_in(*tree, ino)));
  });
  return names;
}

void Folder::leave_out(const std::string& name) {
  left_out_.insert(name);
  entries_.erase(name);
}

// What it finds counts as used if it is of the type `to_use`.
std::optional<Inode> Folder::follow(std::string_view path, uint32_t to_use) const {
  if (left_out_.contains(path)) return std::nullopt;
  if (!seen_) {
    const auto entry = entries_.find(path);
    const bool is_here = entry != entries_.end() && !S_ISLNK(entry->second.mode);
    return is_here ? tree_->lookup(directory_, path)
                   : find_if_there(*tree_, join_path(path_, path));
  }
  const Way way = find_way(*tree_, directory_, path);
  note(directory_, fmt::format("way to {}", path), way.hash(),
       [tree = tree_, ino = directory_, to = std::string(path)] {
         return find_way(*tree, ino, to).hash();
       });
  if (way.end && (way.end->mode & S_IFMT) == to_use) {
    for (const Inode& one : way.passed) seen_->used.try_emplace(one.ino, one);
  }
  return way.end;
}

bool Folder::has_file(std::string_view path) const {
  return S_ISREG(find(path).value_or(Inode()).mode);
}

std::optional<Folder> Folder::subfolder(std::string_view path) const {
  const auto inode = follow(path, S_IFDIR);
  if (!inode || !S_ISDIR(inode->mode)) return std::nullopt;
  Folder folder(*tree_, join_path(path_, path), inode->ino);
  folder.seen_ = seen_;
  return folder;
}

// Without its layout, which may take long to find.
TagFile Folder::hold(std::string_view path, bool must_be_whole) const {
  TagFile file{.path = join_path(path_, path), .inode = follow(path, S_IFREG).value_or(Inode())};
  if (!S_ISREG(file.inode.mode)) fail(ENOENT, "{} is missing", file.path);
  const Ino ino = file.inode.ino;
  file.view = tree_->view(ino);
  file.identity = file.view->identity();
  note(ino, "identity", file.identity, [tree = tree_, ino] { return tree->view(ino)->identity(); });
  if (const Flaw flaw = must_be_whole ? file.view->flaw() : Flaw::none; flaw != Flaw::none) {
    // Its close changes no byte but does change the outcome, so this answer never holds.
    note(ino, "whole", 0, [] { return 1; });
    fail(EINVAL, "{} {}", file.path, describe(flaw));
  }
  return file;
}

SharedFile Folder::open(std::string_view path) const {
  TagFile file = hold(path, true);
  file.layout = file.view->layout();
  return std::make_shared<const TagFile>(std::move(file));
}

std::string Folder::read_text(std::string_view path, uint64_t limit) const {
  const TagFile file = hold(path, true);
  return read_as_text(*file.view, file.path, limit);
}

std::optional<Ino> Folder::most_private() const {
  if (seen_->used.empty()) return directory_;
  for (const auto& candidate : seen_->used) {
    const auto is_covered = [&](const auto& other) {
      return is_as_private_as(candidate.second, other.second);
    };
    if (std::ranges::all_of(seen_->used, is_covered)) return candidate.first;
  }
  return std::nullopt;
}

uint64_t Folder::fingerprint() const {
  std::string all;
  for (const auto& [question, answer] : seen_->answers) all += fmt::format("{:x} ", answer.given);
  return hash64(all);
}

bool Folder::is_unchanged() const {
  try {
    return std::ranges::all_of(seen_->answers, [](const auto& entry) {
      return entry.second.ask_again() == entry.second.given;
    });
  } catch (const Error&) {
    return false;  // it has been removed
  }
}

}  // namespace ckptfs::checkpoint
