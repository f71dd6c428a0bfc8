#include "ops/draft.h"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "vfs/paths.h"
#include "vfs/unlisted.h"

namespace ckptfs::ops {
namespace {

// One process owns a store, so a draft without this prefix was left by one that has died.
const std::string& live_draft_prefix() {
  static const std::string prefix = fmt::format("{}{:x}-", kDraftPrefix, Os::real().now());
  return prefix;
}

// Its lock also keeps two drafts from removing the same leftover at once.
Guarded<unsigned> drafts_made;

[[noreturn]] void fail_taken(std::string_view path) {
  fail(EEXIST, "{} already exists in the store; choose a new name, or remove it first", path);
}

void discard_scratch(Tree& tree, const std::function<bool(std::string_view)>& is_chosen) {
  if (!tree.lookup(kRootIno, kScratchFolderName)) return;
  tree.edit([&](TreeEdit& edit) {
    const std::optional<Inode> all = edit.lookup(kRootIno, kScratchFolderName);
    if (!all) return;
    for (const DirectoryEntry& entry : edit.list(all->ino)) {
      if (is_chosen(entry.name)) edit.remove_all({all->ino, entry.name}, false);
    }
    if (!edit.is_empty(all->ino)) return;
    const Time mtime = edit.get(kRootIno).mtime;
    edit.vacate({kRootIno, kScratchFolderName}, false);
    edit.set_mtime(kRootIno, mtime);
  });
}

}  // namespace

Destination prepare_destination(Tree& tree, std::string_view path) {
  while (path.ends_with('/')) path.remove_suffix(1);
  Destination to{.name = std::string(base_name(path))};
  if (path.empty()) fail(EEXIST, "the top folder already exists; name a new tag inside it");
  if (to.name.size() > NAME_MAX) fail(ENAMETOOLONG, "the name {} is too long", to.name);
  const auto above = nearest_folder_above(tree, path);
  to.directory = above.first;
  if (!above.second.empty()) {
    if (Tree::is_virtual(above.first)) fail(EROFS, "virtual files are read-only");
    tree.edit([&](TreeEdit& edit) { to.directory = edit.make_folders(above.first, above.second); });
  }
  if (tree.lookup(to.directory, to.name)) fail_taken(path);
  return to;
}

void require_unused_path(Tree& tree, const std::string& path) {
  if (tree.resolve(path)) fail_taken(path.empty() ? "the top folder" : path);
}

Draft::Draft(Tree& tree, std::string_view path) : tree_(tree), path_(path) {
  const Destination destination = prepare_destination(tree, path);
  directory_ = destination.directory;
  final_name_ = destination.name;
  const auto count = drafts_made.lock();
  name_ = live_draft_prefix() + std::to_string(++*count);
  remove_abandoned_drafts();
}

Draft::~Draft() {
  try {
    remove_all(tree_, directory_, name_);
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot remove the unfinished {}: {}", path_, error.what()));
  }
}

void Draft::pack(const Progress& progress) {
  if (const auto top = tree_.lookup(directory_, name_)) tree_.pack(top->ino, progress);
}

void Draft::publish(const Progress& progress) {
  pack(progress);
  if (tree_.lookup(directory_, final_name_)) fail_taken(path_);
  tree_.rename(directory_, name_, directory_, final_name_, RENAME_NOREPLACE);
  tree_.sync_names();
}

void Draft::remove_abandoned_drafts() {
  for (const DirectoryEntry& entry : tree_.list(directory_)) {
    if (is_draft_name(entry.name) && !entry.name.starts_with(live_draft_prefix()) &&
        entry.name != kScratchFolderName) {
      remove_all(tree_, directory_, entry.name);
    }
  }
}

Scratch::Scratch(Tree& tree)
    : tree_(tree), name_(live_draft_prefix() + std::to_string(++*drafts_made.lock())) {
  discard_scratch(tree,
                  [](std::string_view name) { return !name.starts_with(live_draft_prefix()); });
  tree.edit([&](TreeEdit& edit) {
    const Inode top = edit.get(kRootIno);
    const std::optional<Inode> known = edit.lookup(kRootIno, kScratchFolderName);
    const Inode folder = own_node(S_IFDIR | 0700);
    directory_ = edit.make(
        {known ? known->ino : edit.make({kRootIno, kScratchFolderName}, folder), name_}, folder);
    edit.set_mtime(kRootIno, top.mtime);
  });
}

Scratch::~Scratch() {
  try {
    discard_scratch(tree_, [&](std::string_view name) { return name == name_; });
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot remove {}: {}", path(), error.what()));
  }
}

std::string Scratch::path() const {
  return join_path(kScratchFolderName, name_);
}

void Scratch::discard_all(Tree& tree) {
  discard_scratch(tree, [](std::string_view) { return true; });
}

}  // namespace ckptfs::ops
