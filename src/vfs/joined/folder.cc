#include "vfs/joined/folder.h"

#include <sys/stat.h>

#include <algorithm>
#include <climits>
#include <deque>
#include <map>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "store/contents/content.h"
#include "vfs/tree.h"
#include "vfs/virtual_node.h"

namespace ckptfs::joined {
namespace {

// None if `path` is missing, leaves the store or leads into a hidden folder. `passed` gets each
// inode on the way, the last included.
std::optional<Inode> resolve_from(Tree& tree, Ino directory, std::string_view path,
                                  std::vector<Inode>& passed) {
  constexpr int kMostLinks = 40;
  std::deque<std::string> names;
  const auto go_first = [&](std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '/');
    names.insert(names.begin(), parts.begin(), parts.end());
  };
  if (path.starts_with('/')) return std::nullopt;
  go_first(path);
  Inode here = tree.attributes(directory);
  for (int links = 0; !names.empty();) {
    const std::string name = std::move(names.front());
    names.pop_front();
    if (!S_ISDIR(here.mode) || name.size() > NAME_MAX || is_hidden_name(name)) return std::nullopt;
    if (name == "..") {
      if (here.ino == kRootIno) return std::nullopt;
      here = tree.attributes(tree.parent_of(here.ino));
      passed.push_back(here);
    } else if (name != ".") {
      std::optional<Inode> next = tree.lookup(here.ino, name);
      if (!next || next->target.starts_with('/')) return std::nullopt;
      if (!S_ISLNK(next->mode)) {
        here = std::move(*next);
        passed.push_back(here);
      } else if (++links <= kMostLinks) {
        go_first(next->target);
      } else {
        return std::nullopt;
      }
    }
  }
  return here;
}

std::vector<std::string> names_of_type(Tree& tree, Ino directory, uint32_t type) {
  std::vector<std::string> names;
  for (DirectoryEntry& entry : tree.list(directory)) {
    if (S_ISLNK(entry.mode)) {
      std::vector<Inode> passed;
      entry.mode = resolve_from(tree, directory, entry.name, passed).value_or(Inode()).mode;
    }
    if ((entry.mode & S_IFMT) == type) names.push_back(std::move(entry.name));
  }
  std::ranges::sort(names, natural_less);
  return names;
}

uint64_t hash_of_names(const std::vector<std::string>& names) {
  std::string all;
  for (const std::string& name : names) all += name + '/';
  return hash64(all);
}

uint64_t hash_of_way(const std::vector<Inode>& passed) {
  std::string all;
  for (const Inode& one : passed)
    all += fmt::format("{} {} {} {}/", one.ino, one.mode, one.uid, one.gid);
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

void require_whole_file(const FileView& view, const std::string& path) {
  const auto* content = dynamic_cast<const Content*>(&view);
  const Flaw flaw = content != nullptr ? content->flaw() : Flaw::none;
  if (flaw == Flaw::writing) fail(EINVAL, "{} is still being written", path);
  if (flaw == Flaw::truncated) fail(EINVAL, "{} is cut short", path);
  if (flaw != Flaw::none) fail(EINVAL, "{} was not written to its end", path);
}

}  // namespace

// Each answer that was given, as a number that can be worked out again.
struct Folder::Observations {
  enum class Question : uint8_t { file_names, folder_names, inode, identity };

  Tree& tree;
  std::map<std::tuple<Question, Ino, std::string>, uint64_t> answers;
  std::map<Ino, Inode> used;  // the files that were opened, and the folders on the way

  // The first answer stays, so that a change in the middle of a join is noticed.
  void note(Question question, Ino ino, std::string_view path, uint64_t answer) {
    answers.try_emplace({question, ino, std::string(path)}, answer);
  }

  std::vector<std::string> names(Question question, Ino directory) const {
    return names_of_type(tree, directory, question == Question::file_names ? S_IFREG : S_IFDIR);
  }

  std::vector<std::string> list(Question question, Ino directory) {
    std::vector<std::string> found = names(question, directory);
    note(question, directory, "", hash_of_names(found));
    return found;
  }

  // What it finds counts as used if it is of the type `to_use`.
  Inode find(Ino directory, std::string_view path, uint32_t to_use) {
    std::vector<Inode> passed;
    Inode inode = resolve_from(tree, directory, path, passed).value_or(Inode());
    note(Question::inode, directory, path, hash_of_way(passed));
    if (to_use != 0 && (inode.mode & S_IFMT) == to_use) {
      for (const Inode& one : passed) used.try_emplace(one.ino, one);
    }
    return inode;
  }

  uint64_t ask_again(Question question, Ino ino, const std::string& path) const {
    if (question == Question::identity) return tree.view(ino)->identity();
    if (question != Question::inode) return hash_of_names(names(question, ino));
    std::vector<Inode> passed;
    resolve_from(tree, ino, path, passed);
    return hash_of_way(passed);
  }

  StoredFile hold(Ino directory, std::string_view path, std::string shown) {
    const Inode inode = find(directory, path, S_IFREG);
    if (!S_ISREG(inode.mode)) fail(ENOENT, "{} is missing", shown);
    StoredFile file{.path = std::move(shown), .ino = inode.ino, .view = tree.view(inode.ino)};
    file.identity = file.view->identity();
    note(Question::identity, inode.ino, "", file.identity);
    try {
      require_whole_file(*file.view, file.path);
    } catch (const Error&) {
      // Its close changes no byte, but does change the outcome.
      note(Question::identity, inode.ino, "not whole", ~file.identity);
      throw;
    }
    return file;
  }
};

Folder::Folder(Tree& tree, Ino directory)
    : seen_(std::make_shared<Observations>(Observations{tree})), directory_(directory) {}

std::vector<std::string> Folder::file_names() const {
  return seen_->list(Observations::Question::file_names, directory_);
}

std::vector<std::string> Folder::folder_names() const {
  return seen_->list(Observations::Question::folder_names, directory_);
}

bool Folder::has_file(std::string_view path) const {
  return S_ISREG(seen_->find(directory_, path, 0).mode);
}

std::optional<Folder> Folder::subfolder(std::string_view path) const {
  const Inode inode = seen_->find(directory_, path, S_IFDIR);
  if (!S_ISDIR(inode.mode)) return std::nullopt;
  Folder folder = *this;
  folder.directory_ = inode.ino;
  folder.path_ = join_path(path_, path);
  return folder;
}

SharedFile Folder::open(std::string_view path) const {
  StoredFile file = seen_->hold(directory_, path, join_path(path_, path));
  file.layout = file.view->layout();
  return std::make_shared<const StoredFile>(std::move(file));
}

std::string Folder::read_text(std::string_view path, uint64_t limit) const {
  const StoredFile file = seen_->hold(directory_, path, join_path(path_, path));
  const uint64_t size = file.view->size();
  if (size > limit) fail(EFBIG, "{} is larger than {}", file.path, format_size(limit));
  std::string text(size, '\0');
  file.view->read(0, {reinterpret_cast<uint8_t*>(text.data()), text.size()});
  return text;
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
  for (const auto& [question, answer] : seen_->answers) all += fmt::format("{:x} ", answer);
  return hash64(all);
}

bool Folder::is_unchanged() const {
  try {
    return std::ranges::all_of(seen_->answers, [&](const auto& entry) {
      const auto& [question, ino, path] = entry.first;
      return seen_->ask_again(question, ino, path) == entry.second;
    });
  } catch (const Error&) {
    return false;  // it has been removed
  }
}

}  // namespace ckptfs::joined
