#include "vfs/tree.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <climits>
#include <cstdio>
#include <set>

#include "base/text.h"
#include "store/path_walk.h"
#include "vfs/handles.h"
#include "vfs/unlisted.h"
#include "vfs/virtual_inodes.h"

namespace ckptfs {
namespace {

void require_regular(const Inode& inode) {
  if (S_ISDIR(inode.mode)) fail(EISDIR, "it is a folder");
  if (!S_ISREG(inode.mode)) fail(EINVAL, "it is not a regular file");
}

}  // namespace

Tree::Tree(const std::string& store_path, const StoreOptions& options,
           OpenHiddenDirectory open_hidden)
    : store_(store_path, options), virtuals_(std::make_unique<VirtualInodes>(*this, open_hidden)) {}

Tree::~Tree() = default;

// EROFS rather than EACCES: some savers swallow the latter and report success.
void Tree::require_changeable(std::initializer_list<Ino> inodes) {
  if (store_.options().read_only) fail(EROFS, "the store is open read-only");
  for (const Ino ino : inodes) {
    if (is_virtual(ino)) fail(EROFS, "virtual files are read-only");
    // An inode is frozen from its birth or never, so this need not be part of a transaction.
    store_.read().require_thawed(ino);
  }
}

void Tree::edit(const std::function<void(TreeEdit&)>& change) {
  std::vector<Change> made;
  store_.write([&](Transaction& transaction) {
    TreeEdit edit(transaction, store_.now());
    change(edit);
    made = edit.changes();
  });
  if (made.empty()) return;
  for (const Change& one : made) {
    if (one.kind == Change::Kind::bytes) store_.open(one.ino)->reload();
  }
  virtuals_->let_go();
  changes_.announce(made);
}

std::optional<Inode> Tree::lookup(Ino directory, std::string_view name, bool retain) {
  if (name.size() > NAME_MAX) fail(ENAMETOOLONG, "the name {} is too long", name);
  // These show only files that are finished.
  if (is_virtual(directory) || is_hidden_name(name)) store_.settle_loans();
  if (is_virtual(directory)) return virtuals_->lookup(directory, name, retain);
  if (!is_hidden_name(name)) {
    std::optional<Inode> stored = store_.lookup(directory, name, retain);
    if (stored) return stored;
    const IndexView index = store_.read();
    if (name != kHistoryName && !is_kept_history(index, index.find(directory).value_or(Inode()))) {
      return std::nullopt;
    }
  }
  const Inode folder = store_.read().get(directory);
  if (!S_ISDIR(folder.mode) || folder.links == 0) return std::nullopt;
  return virtuals_->lookup(directory, name, retain);
}

std::optional<Inode> Tree::lookup(Ino directory, std::string_view name) {
  return name == ".." ? attributes(parent_of(directory)) : lookup(directory, name, false);
}

std::optional<Inode> Tree::lookup_and_retain(Ino directory, std::string_view name) {
  return lookup(directory, name, true);
}

std::optional<Inode> Tree::resolve(std::string_view path) {
  return walk_path(attributes(kRootIno), path, Links::keep,
                   [&](const Inode& folder, auto name) { return lookup(folder.ino, name); });
}

Inode Tree::attributes(Ino ino) {
  return is_virtual(ino) ? virtuals_->attributes(ino) : store_.attributes(ino);
}

std::vector<DirectoryEntry> Tree::list(Ino directory) {
  if (is_virtual(directory)) return virtuals_->list(directory);
  const IndexView index = store_.read();
  if (!S_ISDIR(index.get(directory).mode)) fail(ENOTDIR, "it is not a folder");
  return index.list(directory);
}

std::vector<DirectoryEntry> Tree::list_for_programs(Ino directory) {
  std::vector<DirectoryEntry> entries = list(directory);
  if (is_virtual(directory)) return entries;
  std::erase_if(entries, [&](const DirectoryEntry& entry) {
    if (entry.name == kScratchFolderName) return directory == kRootIno;
    return entry.name == kHistoryName &&
           is_kept_history(entry.name, store_.read().find(entry.ino).value_or(Inode()));
  });
  const Inode folder = store_.read().get(directory);
  if (!is_kept_history(store_.read(), folder)) return entries;
  std::set<std::string> kept;
  for (const DirectoryEntry& entry : entries) kept.insert(entry.name);
  for (DirectoryEntry& entry : virtuals_->list(directory)) {
    if (!kept.contains(entry.name)) entries.push_back(std::move(entry));
  }
  return entries;
}

Ino Tree::parent_of(Ino directory) {
  if (is_virtual(directory)) return virtuals_->parent_of(directory);
  const Ino parent = store_.read().parent_of(directory);
  return parent != 0 ? parent : directory;
}

void Tree::retain(Ino ino) {
  if (is_virtual(ino)) return virtuals_->retain(ino);
  store_.retain(ino);
}

void Tree::release(Ino ino, uint64_t references) {
  if (is_virtual(ino)) return virtuals_->release(ino, references);
  store_.release(ino, references);
}

Inode Tree::make(Ino directory, std::string_view name, const Inode& node) {
  require_changeable({directory});
  store_.admit_name();
  Inode made;
  edit([&](TreeEdit& names) { made = names.get(names.make({directory, name}, node)); });
  return made;
}

Inode Tree::link(Ino ino, Ino directory, std::string_view name) {
  require_changeable({ino, directory});
  store_.admit_name();
  edit([&](TreeEdit& names) { names.link({directory, name}, ino); });
  return attributes(ino);
}

void Tree::unlink(Ino directory, std::string_view name) {
  require_changeable({directory});
  edit([&](TreeEdit& names) { names.unlink({directory, name}); });
}

void Tree::remove_directory(Ino directory, std::string_view name) {
  require_changeable({directory});
  edit([&](TreeEdit& names) {
    empty_of_kept_weights(names, directory, name);
    names.remove_directory({directory, name});
  });
}

void Tree::rename(Ino from_directory, std::string_view from_name, Ino to_directory,
                  std::string_view to_name, unsigned flags) {
  require_changeable({from_directory, to_directory});
  edit([&](TreeEdit& names) {
    const bool stays = from_directory == to_directory && from_name == to_name;
    if (flags == 0 && !stays) empty_of_kept_weights(names, to_directory, to_name);
    names.rename({from_directory, from_name}, {to_directory, to_name}, flags);
  });
}

Inode Tree::change(Ino ino, const AttributeChange& change) {
  require_changeable({ino});
  const auto file = store_.open(ino);
  if (change.size) {
    require_regular(file->attributes());
    // With a writer at work, it is that writer's close that finishes the file.
    OpenFile::Writer writer;
    if (!file->truncate(writer, *change.size)) file->flush();
  }
  Inode changed = file->edit([&](Inode& inode) {
    if (change.mode) inode.mode = (inode.mode & S_IFMT) | (*change.mode & ~S_IFMT);
    inode.uid = change.uid.value_or(inode.uid);
    inode.gid = change.gid.value_or(inode.gid);
    inode.atime = change.atime.value_or(inode.atime);
    inode.mtime = change.mtime.value_or(inode.mtime);
    inode.ctime = store_.now();
  });
  changes_.announce(change.size ? Change::Kind::bytes : Change::Kind::attributes, ino);
  return changed;
}

std::optional<std::string> Tree::xattr(Ino ino, std::string_view name) {
  return store_.read().xattr(ino, name);
}

std::vector<std::string> Tree::xattr_names(Ino ino) {
  return store_.read().xattr_names(ino);
}

void Tree::set_xattr(Ino ino, std::string_view name, std::string_view value, int flags) {
  require_changeable({ino});
  edit([&](TreeEdit& names) { names.set_xattr(ino, name, value, flags); });
}

void Tree::remove_xattr(Ino ino, std::string_view name) {
  require_changeable({ino});
  edit([&](TreeEdit& names) { names.remove_xattr(ino, name); });
}

std::unique_ptr<Handle> Tree::open(Ino ino, int flags) {
  const bool truncates = (flags & O_TRUNC) != 0;
  const bool writable = (flags & O_ACCMODE) != O_RDONLY || truncates;
  if (writable) require_changeable({ino});
  if (is_virtual(ino)) {
    require_regular(attributes(ino));
    return virtual_handle(virtuals_->open(ino));
  }
  const auto file = store_.open(ino);
  require_regular(file->attributes());
  auto handle = stored_handle(*this, ino, file, writable);
  if (writable) virtuals_->let_go();
  if (truncates) handle->truncate(0);
  return handle;
}

std::shared_ptr<const FileView> Tree::view(Ino ino) {
  if (is_virtual(ino)) {
    require_regular(attributes(ino));
    return virtuals_->view(ino);
  }
  const auto file = store_.open(ino);
  require_regular(file->attributes());
  if (auto view = file->view()) return view;
  return empty_view();
}

void Tree::pack(Ino top, const Progress& progress) {
  std::vector<ContentId> contents;
  {
    const IndexView index = store_.read();
    contents.push_back(index.get(top).content);
    index.walk(top,
               [&](const std::string&, const Inode& inode) { contents.push_back(inode.content); });
  }
  store_.pack(contents, progress);
}

}  // namespace ckptfs
