#include "vfs/paths.h"

#include <sys/stat.h>

#include <climits>

#include "base/error.h"
#include "base/text.h"
#include "store/path_walk.h"

namespace ckptfs {
namespace {

void remove_one(Tree& tree, Ino directory, std::string_view name, const Inode& inode) {
  if (S_ISDIR(inode.mode)) {
    tree.remove_directory(directory, name);
  } else {
    tree.unlink(directory, name);
  }
}

}  // namespace

Inode find_path(Tree& tree, std::string_view path) {
  std::optional<Error> why;
  const auto look_up = [&](const Inode& folder, auto name) {
    return tree.lookup(folder.ino, name);
  };
  const auto found = walk_path(tree.attributes(kRootIno), path, Links::follow, look_up, &why);
  if (!found) throw Error(*why);
  return *found;
}

std::optional<Inode> follow_path(Tree& tree, Ino from, std::string_view path,
                                 const OnStep& on_step) {
  if (path.starts_with('/')) return std::nullopt;
  return walk_path(tree.attributes(from), path, Links::follow, [&](const Inode& folder, auto name) {
    const bool may_exist = name.size() <= NAME_MAX && !is_hidden_name(name);
    std::optional<Inode> found = may_exist ? tree.lookup(folder.ino, name) : std::nullopt;
    if (found && Tree::is_virtual(found->ino)) found.reset();
    if (on_step) on_step(folder.ino, name, found);
    return found;
  });
}

std::pair<Ino, std::string_view> nearest_folder_above(Tree& tree, std::string_view path) {
  const std::string_view whole = parent_path(path);
  std::string_view known = whole;
  while (!known.empty() && !tree.resolve(known) && !follow_path(tree, kRootIno, known)) {
    known = parent_path(known);
  }
  const Inode folder = find_path(tree, known);
  if (!S_ISDIR(folder.mode)) fail(ENOTDIR, "{} in the store is not a folder", known);
  return {folder.ino, whole.substr(known.size())};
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

}  // namespace ckptfs
