#include "ops/draft.h"

#include <sys/stat.h>
#include <unistd.h>

#include <climits>
#include <cstdio>
#include <mutex>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "ops/tree_paths.h"

namespace ckptfs::ops {
namespace {

constexpr std::string_view kDraftPrefix = ".ckptfs-draft-";
constexpr uint32_t kParentMode = S_IFDIR | 0755;

// One process owns a store, so a draft without this prefix was left by one that has died.
const std::string& live_draft_prefix() {
  static const std::string prefix = fmt::format("{}{:x}-", kDraftPrefix, Os::real().now());
  return prefix;
}

// Two drafts must not make the same parent or remove the same leftover at once.
std::mutex draft_setup_mutex;
unsigned drafts_made = 0;

[[noreturn]] void fail_taken(std::string_view path) {
  fail(EEXIST, "{} already exists in the store; choose a new name, or remove it first", path);
}

Ino make_folders(Tree& tree, std::span<const std::string_view> names) {
  Ino directory = kRootIno;
  std::string path;
  for (const std::string_view name : names) {
    path = join_path(path, name);
    if (!tree.lookup(directory, name)) tree.make(directory, name, own_node(kParentMode));
    const Inode folder = find_path(tree, path);
    if (!S_ISDIR(folder.mode)) fail(ENOTDIR, "{} in the store is not a folder", path);
    directory = folder.ino;
  }
  return directory;
}

}  // namespace

NewNode own_node(uint32_t mode) {
  return {.mode = mode, .uid = geteuid(), .gid = getegid()};
}

Destination prepare_destination(Tree& tree, std::string_view path) {
  std::vector<std::string_view> names = split(path, '/');
  if (names.empty()) fail(EEXIST, "the top folder already exists; name a new tag inside it");
  const std::string name(names.back());
  names.pop_back();
  if (name.size() > NAME_MAX) fail(ENAMETOOLONG, "the name {} is too long", name);

  const std::lock_guard lock(draft_setup_mutex);
  const Ino directory = make_folders(tree, names);
  if (tree.lookup(directory, name)) fail_taken(path);
  return {directory, name};
}

void require_unused_path(Tree& tree, const std::string& path) {
  if (tree.resolve(path)) fail_taken(path.empty() ? "the top folder" : path);
}

bool is_draft_name(std::string_view name) {
  return name.starts_with(kDraftPrefix);
}

Draft::Draft(Tree& tree, std::string_view path) : tree_(tree), path_(path) {
  const Destination destination = prepare_destination(tree, path);
  directory_ = destination.directory;
  final_name_ = destination.name;
  const std::lock_guard lock(draft_setup_mutex);
  name_ = live_draft_prefix() + std::to_string(++drafts_made);
  remove_abandoned_drafts();
}

Draft::~Draft() {
  try {
    remove_all(tree_, directory_, name_);
  } catch (const std::exception& error) {
    log_error(fmt::format("cannot remove the unfinished {}: {}", path_, error.what()));
  }
}

void Draft::publish(const Progress& progress) {
  tree_.sync(progress);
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
