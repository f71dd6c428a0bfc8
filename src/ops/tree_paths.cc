#include "ops/tree_paths.h"

#include <sys/stat.h>

#include <deque>

#include "base/error.h"
#include "base/text.h"

namespace ckptfs::ops {
namespace {

constexpr int kMostLinks = 40;

void remove_one(Tree& tree, Ino directory, std::string_view name, const Inode& inode) {
  if (S_ISDIR(inode.mode)) {
    tree.remove_directory(directory, name);
  } else {
    tree.unlink(directory, name);
  }
}

}  // namespace

Inode find_path(Tree& tree, std::string_view path) {
  std::deque<std::string> names;
  const auto go_first = [&](std::string_view text) {
    const std::vector<std::string_view> parts = split(text, '/');
    names.insert(names.begin(), parts.begin(), parts.end());
  };
  go_first(path);
  std::vector<Inode> trail{tree.attributes(kRootIno)};
  for (int links = 0; !names.empty();) {
    const std::string name = std::move(names.front());
    names.pop_front();
    if (name == ".") continue;
    if (name == "..") {
      trail.pop_back();
      if (trail.empty()) fail(ENOENT, "{} leads out of the store", path);
      continue;
    }
    if (!S_ISDIR(trail.back().mode)) fail(ENOENT, "{} leads through a file", path);
    const auto next = tree.lookup(trail.back().ino, name);
    if (!next) fail(ENOENT, "the store has no {}", path);
    if (!S_ISLNK(next->mode)) {
      trail.push_back(*next);
      continue;
    }
    if (next->target.starts_with('/')) fail(ENOENT, "{} leads out, to {}", path, next->target);
    if (++links > kMostLinks) fail(ELOOP, "{} leads through too many links", path);
    go_first(next->target);
  }
  return trail.back();
}

void walk_below(Tree& tree, Ino directory, const Visitor& visit) {
  for (const DirectoryEntry& entry : tree.list(directory)) {
    const auto inode = tree.lookup(directory, entry.name);
    if (!inode) continue;
    if (S_ISDIR(inode->mode)) walk_below(tree, inode->ino, visit);
    visit(directory, entry.name, *inode);
  }
}

void remove_all(Tree& tree, Ino directory, std::string_view name) {
  const auto top = tree.lookup(directory, name);
  if (!top) return;
  if (S_ISDIR(top->mode)) walk_below(tree, top->ino, std::bind_front(remove_one, std::ref(tree)));
  remove_one(tree, directory, name, *top);
}

}  // namespace ckptfs::ops
