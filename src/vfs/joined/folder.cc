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

// None if `path` is missing, leaves the store or leads into a hidden folder.
std::optional<Inode> resolve_from(Tree& tree, Ino directory, std::string_view path) {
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
    } else if (name != ".") {
      std::optional<Inode> next = tree.lookup(here.ino, name);
      if (!next || next->target.starts_with('/')) return std::nullopt;
      if (!S_ISLNK(next->mode)) {
        here = std::move(*next);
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
      entry.mode = resolve_from(tree, directory, entry.name).value_or(Inode()).mode;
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

  Inode find(Ino directory, std::string_view path) {
    Inode inode = resolve_from(tree, directory, path).value_or(Inode());
    note(Question::inode, directory, path, inode.ino);
    return inode;
  }

  uint64_t ask_again(Question question, Ino ino, const std::string& path) const {
    if (question == Question::identity) return tree.view(ino)->identity();
    if (question == Question::inode) return resolve_from(tree, ino, path).value_or(Inode()).ino;
    return hash_of_names(names(question, ino));
  }

  StoredFile hold(Ino directory, std::string_view path, std::string shown) {
    const Inode inode = find(directory, path);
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
  return S_ISREG(seen_->find(directory_, path).mode);
}

std::optional<Folder> Folder::subfolder(std::string_view path) const {
  const Inode inode = seen_->find(directory_, path);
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
