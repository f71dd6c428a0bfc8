#include "views/deletion.h"

#include <sys/stat.h>

#include <chrono>

#include "base/mutex.h"
#include "base/text.h"
#include "store/feed.h"
#include "store/remote_files.h"
#include "vfs/trash.h"

namespace ckptfs {
namespace {

using PathInStore = std::pair<std::string, std::string>;

// The trash and the feed take their times of one removal this close together.
constexpr Time kSameMoment = kSecond / 100;

// A real .history that was removed must not keep its name taken.
bool is_shown_in_history(std::string_view name) {
  return name != kHistoryName && !is_draft_name(name);
}

std::optional<HistoryEntry> last_trashed(const IndexView& index, std::string_view path) {
  std::optional<HistoryEntry> last;
  for (HistoryEntry& entry : index.history_at(path)) {
    if (entry.deleted) last = std::move(entry);
  }
  return last;
}

Deletion deletion_in_trash(Store& store, const std::string& path) {
  const IndexView index = store.read();
  const std::optional<HistoryEntry> top = last_trashed(index, path);
  if (!top) return {};
  Deletion deletion{.time = top->retired};
  for (const HistoryEntry& entry : removed_together(index, *top))
    deletion.files[entry.path].inode = index.get(entry.ino);
  return deletion;
}

Deletion deletion_on_remote(Store& store, const std::string& path) {
  Deletion deletion;
  if (store.remote_files() == nullptr) return deletion;
  for (PastFile& past : store.remote_files()->past_files(path)) {
    if (deletion.files.empty()) deletion.time = past.retired;
    Inode inode = own_node(past.inode.mode);
    inode.target = past.inode.target;
    inode.size = S_ISLNK(inode.mode) ? inode.target.size() : past.inode.size;
    inode.atime = inode.mtime = past.inode.mtime;
    inode.ctime = past.retired;
    deletion.files[past.path] = {std::move(inode), std::move(past.reference)};
  }
  return deletion;
}

// A node that follows another's removal does so later, so their files may have to tell.
bool is_same_deletion(const Deletion& local, const Deletion& remote) {
  if (local.files.empty() || remote.files.empty()) return false;
  if (std::abs(local.time - remote.time) <= kSameMoment) return true;
  bool shares_a_file = false;
  for (const auto& [path, file] : local.files) {
    const auto other = remote.files.find(path);
    if (other == remote.files.end() || !S_ISREG(file.inode.mode)) continue;
    const Inode& there = other->second.inode;
    if (file.inode.size != there.size || file.inode.mtime != there.mtime) return false;
    shares_a_file = true;
  }
  return shares_a_file;
}

// The folders above may have been deleted too and made again. Whoever the old ones kept out stays
// out.
void keep_private(Store& store, std::string_view path, Time deleted, Inode& top) {
  const auto narrow = [&](const Inode& folder) {
    if (!S_ISDIR(folder.mode) || S_ISLNK(top.mode) || (folder.mode & S_IXOTH) != 0) return;
    top.mode &= ~S_IRWXO;
    if ((folder.mode & S_IXGRP) == 0 || folder.gid != top.gid) top.mode &= ~S_IRWXG;
  };
  for (path = parent_path(path); !path.empty(); path = parent_path(path)) {
    const IndexView index = store.read();
    for (const HistoryEntry& entry : index.history_at(path)) {
      if (entry.retired >= deleted) narrow(index.get(entry.ino));
    }
  }
}

Deletion gather_deletion(Store& store, const std::string& path) {
  Deletion local = deletion_in_trash(store, path);
  Deletion remote = deletion_on_remote(store, path);
  if (is_same_deletion(local, remote)) {
    local.files.merge(remote.files);
  } else if (local.files.empty() || (!remote.files.empty() && remote.time > local.time)) {
    local = std::move(remote);
  }
  if (!local.files.contains(path)) return {};
  backdate_folders(local.files);
  keep_private(store, path, local.time, local.files.at(path).inode);
  return local;
}

}  // namespace

std::set<std::string> deleted_names(Tree& tree, const std::string& folder) {
  std::set<std::string> names;
  for (const HistoryEntry& entry : tree.store().read().history_below(folder)) {
    if (entry.deleted && parent_path(entry.path) == folder) names.emplace(base_name(entry.path));
  }
  if (RemoteFiles* remote = tree.store().remote_files()) {
    for (std::string& name : remote->past_names(folder)) names.insert(std::move(name));
  }
  std::erase_if(names, [](const std::string& name) { return !is_shown_in_history(name); });
  return names;
}

// Every path through .history asks this, so the name that proved it last time is tried first.
bool has_deleted_names(Tree& tree, const std::string& folder) {
  constexpr size_t kMostFolders = 1024;
  static Guarded<std::map<PathInStore, std::string>> examples;
  const PathInStore key{tree.store().path(), folder};
  const std::string example = (*examples.lock())[key];
  if (!example.empty() && last_deletion(tree, join_path(folder, example))) return true;

  const std::set<std::string> names = deleted_names(tree, folder);
  const auto all = examples.lock();
  if (all->size() > kMostFolders) all->clear();
  (*all)[key] = names.empty() ? "" : *names.rbegin();
  return !names.empty();
}

// Each path is looked up afresh from .history down. Gathering a whole deleted run for each of its
// files would take quadratic time, so a large deletion is reused for a moment.
std::shared_ptr<const Deletion> last_deletion(Tree& tree, const std::string& path) {
  using Clock = std::chrono::steady_clock;
  struct Reused {
    std::shared_ptr<const Deletion> deletion;
    uint64_t row;  // in the trash, which shows at once if it has changed
    Clock::time_point until;
  };
  constexpr size_t kManyFiles = 100;
  constexpr int kReuseFactor = 50;
  static Guarded<std::map<PathInStore, Reused>> reused;

  if (!is_shown_in_history(base_name(path))) return nullptr;
  const PathInStore key{tree.store().path(), path};
  const uint64_t row = last_trashed(tree.store().read(), path).value_or(HistoryEntry()).id;
  const auto start = Clock::now();
  {
    const auto all = reused.lock();
    std::erase_if(*all, [&](const auto& entry) { return entry.second.until < start; });
    const auto known = all->find(key);
    if (known != all->end() && known->second.row == row) return known->second.deletion;
  }
  auto deletion = std::make_shared<const Deletion>(gather_deletion(tree.store(), path));
  if (deletion->files.size() >= kManyFiles)
    (*reused.lock())[key] = {deletion, row, start + kReuseFactor * (Clock::now() - start)};
  return deletion->files.empty() ? nullptr : deletion;
}

}  // namespace ckptfs
