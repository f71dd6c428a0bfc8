#include "ops/draft.h"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "vfs/paths.h"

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
    if (is_draft_name(entry.name) && !entry.name.starts_with(live_draft_prefix())) {
      remove_all(tree_, directory_, entry.name);
    }
  }
}

}  // namespace ckptfs::ops
