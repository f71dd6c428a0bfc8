#include "vfs/tree_edit.h"

#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <climits>
#include <cstdio>

#include "base/error.h"
#include "base/text.h"
#include "store/transaction.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

Inode own_node(uint32_t mode) {
  return {.mode = mode, .uid = geteuid(), .gid = getegid()};
}

TreeEdit::TreeEdit(Transaction& transaction, Time now)
    : IndexView(static_cast<const IndexView&>(transaction)), index_(transaction), now_(now) {}

// What is at a name that is about to change, if anything.
std::optional<Inode> TreeEdit::occupant(NameAt at) const {
  if (at.name.size() > NAME_MAX) fail(ENAMETOOLONG, "the name {} is too long", at.name);
  if (at.name.empty() || at.name == "." || at.name == ".." ||
      at.name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) {
    fail(EINVAL, "\"{}\" cannot name a file", at.name);
  }
  if (is_hidden_name(at.name)) fail(EROFS, "the name {} is kept for a read-only folder", at.name);
  const Inode directory = get(at.directory);
  if (!S_ISDIR(directory.mode)) fail(ENOTDIR, "the place for {} is not a folder", at.name);
  if (directory.links == 0) fail(ENOENT, "the folder for {} has been removed", at.name);
  return lookup(at.directory, at.name);
}

Inode TreeEdit::existing(NameAt at) const {
  std::optional<Inode> inode = occupant(at);
  if (!inode) fail(ENOENT, "{} does not exist", at.name);
  return std::move(*inode);
}

std::string TreeEdit::path_at(NameAt at) const {
  return join_path(path_of(at.directory).value_or(""), at.name);
}

// Whether `inode` may be removed, or replaced, by an operation on a folder or on a file.
void TreeEdit::require_removable(const Inode& inode, std::string_view name,
                                 bool as_directory) const {
  require_thawed(inode.ino);
  if (!as_directory && S_ISDIR(inode.mode)) fail(EISDIR, "{} is a folder", name);
  if (as_directory && !S_ISDIR(inode.mode)) fail(ENOTDIR, "{} is not a folder", name);
  if (as_directory && !is_empty(inode.ino)) fail(ENOTEMPTY, "{} is not empty", name);
}

void TreeEdit::require_outside(const Inode& moved, NameAt to) const {
  if (S_ISDIR(moved.mode) && is_within(to.directory, moved.ino)) {
    fail(EINVAL, "a folder cannot be moved into itself");
  }
}

void TreeEdit::add_name(NameAt at, Ino ino) {
  index_.add_entry(at.directory, at.name, ino, now_);
  changes_.push_back({Change::Kind::name_added, ino, at.directory, std::string(at.name)});
}

void TreeEdit::remove_name(NameAt at, Ino ino) {
  index_.remove_entry(at.directory, at.name, ino, now_);
  changes_.push_back({Change::Kind::name_removed, ino, at.directory, std::string(at.name)});
}

void TreeEdit::attach(NameAt at, Ino ino) {
  if (occupant(at)) fail(EEXIST, "{} already exists", at.name);
  add_name(at, ino);
}

FeedEntry TreeEdit::entry_for(FeedEntry::Kind kind, NameAt at, uint32_t mode) const {
  return {.kind = kind, .path = path_at(at), .is_folder = S_ISDIR(mode), .source = source_};
}

void TreeEdit::put(NameAt at, Ino ino, uint32_t mode) {
  attach(at, ino);
  FeedEntry entry = entry_for(FeedEntry::Kind::put, at, mode);
  entry.ino = ino;
  index_.record(std::move(entry), now_);
}

Ino TreeEdit::make(NameAt at, Inode node) {
  if (node.atime == 0) node.atime = now_;
  if (node.mtime == 0) node.mtime = now_;
  const Ino ino = index_.insert(node);
  put(at, ino, node.mode);
  return ino;
}

Ino TreeEdit::copy(NameAt at, Inode original, bool keeps_reference) {
  const bool is_remote =
      content(original.content).value_or(ContentInfo()).state == ContentInfo::State::remote;
  if (!is_remote || !keeps_reference) original.content = index_.share(original.content);
  const Ino ino = index_.insert_copy(original);
  put(at, ino, original.mode);
  return ino;
}

Ino TreeEdit::make_folders(Ino from, std::string_view path) {
  for (const std::string_view name : split(path, '/')) {
    const std::optional<Inode> found = occupant({from, name});
    if (found && !S_ISDIR(found->mode)) {
      fail(ENOTDIR, "{} in the store is not a folder", path_at({from, name}));
    }
    from = found ? found->ino : make({from, name}, own_node(S_IFDIR | 0755));
  }
  return from;
}

void TreeEdit::link(NameAt at, Ino ino) {
  const Inode inode = get(ino);
  if (inode.links == 0) fail(ENOENT, "the file to link to has been removed");
  put(at, ino, inode.mode);
  if (S_ISDIR(inode.mode)) fail(EPERM, "a folder cannot have a second name");
}

void TreeEdit::move_to_trash(NameAt at, bool as_directory) {
  const Inode inode = existing(at);
  require_removable(inode, at.name, as_directory);
  remove_name(at, inode.ino);
  index_.record(entry_for(FeedEntry::Kind::remove, at, inode.mode), now_);
  index_.note_deleted(path_at(at), inode.ino, now_);
}

void TreeEdit::unlink(NameAt at) {
  move_to_trash(at, false);
}

void TreeEdit::remove_directory(NameAt at) {
  move_to_trash(at, true);
}

void TreeEdit::remove_all(NameAt at, bool uses_trash) {
  const Inode inode = existing(at);
  for (const DirectoryEntry& entry : list(inode.ino))
    remove_all({inode.ino, entry.name}, uses_trash);
  uses_trash ? move_to_trash(at, S_ISDIR(inode.mode)) : vacate(at, false);
}

void TreeEdit::vacate(NameAt at, bool keeps_version) {
  const Inode inode = existing(at);
  require_removable(inode, at.name, S_ISDIR(inode.mode));
  remove_name(at, inode.ino);
  index_.record(entry_for(FeedEntry::Kind::remove, at, inode.mode), now_);
  if (keeps_version && inode.content != 0) index_.note_overwritten(path_at(at), inode.ino, now_);
}

// History stays with the paths.
void TreeEdit::exchange(NameAt first, NameAt second) {
  const Inode one = existing(first);
  const Inode other = existing(second);
  if (one.ino == other.ino) return;
  require_outside(one, second);
  require_outside(other, first);
  remove_name(first, one.ino);
  remove_name(second, other.ino);
  add_name(first, other.ino);
  add_name(second, one.ino);
  FeedEntry entry =
      entry_for(FeedEntry::Kind::exchange, first, S_ISDIR(one.mode) ? one.mode : other.mode);
  entry.target = path_at(second);
  index_.record(std::move(entry), now_);
}

void TreeEdit::rename(NameAt from, NameAt to, unsigned flags) {
  if (flags == RENAME_EXCHANGE) return exchange(from, to);
  if (flags != 0 && flags != RENAME_NOREPLACE) fail(EINVAL, "unsupported rename flags");
  const Inode moved = existing(from);
  const std::optional<Inode> replaced = occupant(to);
  if (replaced && flags == RENAME_NOREPLACE) fail(EEXIST, "{} already exists", to.name);
  if (replaced && replaced->ino == moved.ino) return;
  require_outside(moved, to);
  if (replaced) {
    if (S_ISDIR(replaced->mode) && is_within(from.directory, replaced->ino)) {
      fail(ENOTEMPTY, "{} is not empty", to.name);
    }
    require_removable(*replaced, to.name, S_ISDIR(moved.mode));
    remove_name(to, replaced->ino);
  }
  remove_name(from, moved.ino);
  add_name(to, moved.ino);
  const std::string path = path_at(to);
  FeedEntry entry = entry_for(FeedEntry::Kind::rename, from, moved.mode);
  entry.target = path;
  index_.record_rename(std::move(entry), moved.ino, replaced ? replaced->ino : 0, now_);
  index_.note_renamed(path_at(from), path, S_ISDIR(moved.mode));
  if (replaced && replaced->content != 0) index_.note_overwritten(path, replaced->ino, now_);
}

void TreeEdit::update(Inode inode) {
  inode.ctime = now_;
  index_.update(inode);
  if (source_ == 0) index_.record_revision(inode.ino, false, now_);
  changes_.push_back({Change::Kind::attributes, inode.ino});
}

void TreeEdit::set_mtime(Ino ino, Time mtime) {
  Inode inode = get(ino);
  inode.mtime = mtime;
  update(inode);
}

void TreeEdit::set_xattr(Ino ino, std::string_view name, std::string_view value, int flags) {
  const bool exists = xattr(ino, name).has_value();
  if (exists && (flags & XATTR_CREATE) != 0) fail(EEXIST, "the attribute {} exists", name);
  if (!exists && (flags & XATTR_REPLACE) != 0) fail(ENODATA, "no attribute {}", name);
  index_.set_xattr(ino, name, value);
  update(get(ino));
}

void TreeEdit::remove_xattr(Ino ino, std::string_view name) {
  if (!index_.remove_xattr(ino, name)) fail(ENODATA, "no attribute {}", name);
  update(get(ino));
}

void TreeEdit::set_frozen(Ino ino, bool frozen) {
  index_.set_frozen(ino, frozen);
  changes_.push_back({Change::Kind::attributes, ino});
}

void TreeEdit::note_restored(std::string_view path, uint64_t id) {
  index_.note_restored(path, id);
}

void TreeEdit::keep_no_weights() {
  index_.set_holds_history(false);
}

void TreeEdit::release_history(uint64_t id) {
  index_.release_history(id);
}

// The node that rotates a tag keeps its weights for all.
void TreeEdit::act_for(uint64_t remote) {
  source_ = remote;
  index_.set_holds_history(remote == 0);
}

void TreeEdit::forget_history(std::string_view path) {
  for (const auto& entries : {history_at(path), history_below(path)}) {
    for (const HistoryEntry& entry : entries) index_.forget(entry);
  }
}

void TreeEdit::set_permissions(Ino ino, uint32_t permissions) {
  Inode inode = get(ino);
  inode.mode = (inode.mode & S_IFMT) | permissions;
  update(inode);
}

void TreeEdit::set_content(Ino ino, ContentId content) {
  index_.set_content(ino, content);
  changes_.push_back({Change::Kind::bytes, ino});
}

ContentId TreeEdit::add_remote_content(uint64_t size, Flaw flaw, ByteView reference) {
  return index_.add_remote_content(size, flaw, reference);
}

void TreeEdit::adopt(Ino ino, uint64_t key, Time saved, Time revised) {
  index_.adopt(ino, source_, key, saved, revised);
}

void TreeEdit::set_holder(uint64_t key, uint64_t remote) {
  index_.set_holder(key, remote);
}

void TreeEdit::raise_feed_time(Time seen) {
  index_.raise_feed_time(seen);
}

void TreeEdit::set_known_remote(const KnownRemote& remote) {
  index_.set_known_remote(remote);
}

}  // namespace ckptfs
