#include "vfs/tree.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/xattr.h>

#include <climits>

#include "base/text.h"
#include "store/names/names.h"
#include "vfs/handles.h"
#include "vfs/name_changes.h"
#include "vfs/virtual_inodes.h"

namespace ckptfs {
namespace {

class EmptyView final : public FileView {
 public:
  uint64_t size() const override { return 0; }
  uint64_t identity() const override { return 0; }
  Slices read_slices(uint64_t /*offset*/, uint64_t /*size*/, ReadAhead* /*ahead*/) const override {
    return {};
  }
  std::shared_ptr<const formats::Layout> layout() const override {
    return std::make_shared<const formats::Layout>();
  }
};

void require_regular(const Inode& inode) {
  if (S_ISDIR(inode.mode)) fail(EISDIR, "it is a folder");
  if (!S_ISREG(inode.mode)) fail(EINVAL, "it is not a regular file");
}

}  // namespace

struct Tree::Parts {
  Parts(Tree& tree, const std::string& path, const StoreOptions& options)
      : store(path, options), files(store), virtuals(tree) {}

  // EROFS rather than EACCES: some savers swallow the latter and report success.
  void require_changeable(std::initializer_list<Ino> inodes) {
    if (store.options.read_only) fail(EROFS, "the store is open read-only");
    for (const Ino ino : inodes) {
      if (is_virtual(ino)) fail(EROFS, "virtual files are read-only");
      // An inode is frozen from its birth or never, so this need not be part of a transaction.
      names::require_thawed(*store.index.read(), ino);
    }
  }

  void transact(std::initializer_list<Ino> inodes, const std::function<void(Db&, Time)>& change) {
    require_changeable(inodes);
    store.index.write([&](Db& db) { change(db, store.os().now()); });
    virtuals.let_go();
  }

  void change_xattrs(Ino ino, const std::function<void(Db&)>& change) {
    transact({ino}, [&](Db& db, Time now) {
      Inode inode = names::get(db, ino);
      change(db);
      inode.ctime = now;
      names::update(db, inode);
    });
  }

  std::optional<Inode> lookup(Ino directory, std::string_view name, bool retain) {
    if (name.size() > NAME_MAX) fail(ENAMETOOLONG, "the name {} is too long", name);
    if (is_virtual(directory)) return virtuals.lookup(directory, name, retain);
    if (is_hidden_name(name)) {
      const Inode folder = names::get(*store.index.read(), directory);
      if (!S_ISDIR(folder.mode) || folder.links == 0) return std::nullopt;
      return virtuals.lookup(directory, name, retain);
    }
    std::shared_lock gate(store.pins.gate());
    std::optional<Inode> found = names::lookup(*store.index.read(), directory, name);
    if (!found) return std::nullopt;
    if (retain) store.pins.pin(found->ino);
    gate.unlock();
    if (!S_ISREG(found->mode)) return found;
    // A writer may be ahead of the row, or may have closed since it was read.
    const auto file = files.find(found->ino);
    return file ? file->attributes() : names::find(*store.index.read(), found->ino);
  }

  Store store;
  OpenFiles files;
  VirtualInodes virtuals;
};

Tree::Tree(const std::string& store_path, const StoreOptions& options)
    : parts_(std::make_unique<Parts>(*this, store_path, options)) {}

Tree::~Tree() = default;

std::optional<Inode> Tree::lookup(Ino directory, std::string_view name) {
  return parts_->lookup(directory, name, false);
}

std::optional<Inode> Tree::lookup_and_retain(Ino directory, std::string_view name) {
  return parts_->lookup(directory, name, true);
}

std::optional<Inode> Tree::resolve(std::string_view path) {
  std::optional<Inode> inode = attributes(kRootIno);
  for (const std::string_view name : split(path, '/')) {
    if (!inode || !S_ISDIR(inode->mode)) return std::nullopt;
    if (name != ".")
      inode = name == ".." ? attributes(parent_of(inode->ino)) : lookup(inode->ino, name);
  }
  return inode;
}

Inode Tree::attributes(Ino ino) {
  if (is_virtual(ino)) return parts_->virtuals.attributes(ino);
  const auto file = parts_->files.find(ino);
  return file ? file->attributes() : names::get(*store().index.read(), ino);
}

std::vector<DirectoryEntry> Tree::list(Ino directory) {
  if (is_virtual(directory)) return parts_->virtuals.list(directory);
  const auto db = store().index.read();
  if (!S_ISDIR(names::get(*db, directory).mode)) fail(ENOTDIR, "it is not a folder");
  return names::list(*db, directory);
}

Ino Tree::parent_of(Ino directory) {
  if (is_virtual(directory)) return parts_->virtuals.parent_of(directory);
  const Ino parent = names::parent_of(*store().index.read(), directory);
  return parent != 0 ? parent : directory;
}

void Tree::retain(Ino ino) {
  if (is_virtual(ino)) return parts_->virtuals.retain(ino);
  const std::shared_lock gate(store().pins.gate());
  store().pins.pin(ino);
}

void Tree::release(Ino ino, uint64_t references) {
  if (is_virtual(ino)) return parts_->virtuals.release(ino, references);
  store().pins.unpin(ino, references);
}

Inode Tree::make(Ino directory, std::string_view name, const NewNode& node) {
  Inode made;
  parts_->transact({directory}, [&](Db& db, Time now) {
    const Ino ino = names::insert(db, {.mode = node.mode,
                                       .uid = node.uid,
                                       .gid = node.gid,
                                       .device = node.device,
                                       .atime = now,
                                       .mtime = now,
                                       .target = node.target});
    name_changes::attach(db, {directory, name}, ino, now);
    made = names::get(db, ino);
  });
  return made;
}

Inode Tree::link(Ino ino, Ino directory, std::string_view name) {
  parts_->transact({ino, directory}, [&](Db& db, Time now) {
    name_changes::link(db, {directory, name}, ino, now);
  });
  return attributes(ino);
}

void Tree::unlink(Ino directory, std::string_view name) {
  parts_->transact({directory}, [&](Db& db, Time now) {
    name_changes::unlink(db, {directory, name}, now);
  });
}

void Tree::remove_directory(Ino directory, std::string_view name) {
  parts_->transact({directory}, [&](Db& db, Time now) {
    name_changes::remove_directory(db, {directory, name}, now);
  });
}

void Tree::rename(Ino from_directory, std::string_view from_name, Ino to_directory,
                  std::string_view to_name, unsigned flags) {
  parts_->transact({from_directory, to_directory}, [&](Db& db, Time now) {
    name_changes::rename(db, {from_directory, from_name}, {to_directory, to_name}, flags, now);
  });
}

Inode Tree::change(Ino ino, const AttributeChange& change) {
  parts_->require_changeable({ino});
  const auto file = parts_->files.open(ino);
  if (change.size) {
    require_regular(file->attributes());
    // With a writer at work, it is that writer's close that finishes the file.
    OpenFile::Writer writer;
    if (!file->truncate(writer, *change.size)) file->flush();
  }
  return file->edit([&](Inode& inode) {
    if (change.mode) inode.mode = (inode.mode & S_IFMT) | (*change.mode & ~S_IFMT);
    inode.uid = change.uid.value_or(inode.uid);
    inode.gid = change.gid.value_or(inode.gid);
    inode.atime = change.atime.value_or(inode.atime);
    inode.mtime = change.mtime.value_or(inode.mtime);
    inode.ctime = store().os().now();
  });
}

std::optional<std::string> Tree::xattr(Ino ino, std::string_view name) {
  return names::xattr(*store().index.read(), ino, name);
}

std::vector<std::string> Tree::xattr_names(Ino ino) {
  return names::xattr_names(*store().index.read(), ino);
}

void Tree::set_xattr(Ino ino, std::string_view name, std::string_view value, int flags) {
  parts_->change_xattrs(ino, [&](Db& db) {
    const bool exists = names::xattr(db, ino, name).has_value();
    if (exists && (flags & XATTR_CREATE) != 0) fail(EEXIST, "the attribute {} exists", name);
    if (!exists && (flags & XATTR_REPLACE) != 0) fail(ENODATA, "no attribute {}", name);
    names::set_xattr(db, ino, name, value);
  });
}

void Tree::remove_xattr(Ino ino, std::string_view name) {
  parts_->change_xattrs(ino, [&](Db& db) {
    if (!names::remove_xattr(db, ino, name)) fail(ENODATA, "no attribute {}", name);
  });
}

std::unique_ptr<Handle> Tree::open(Ino ino, int flags) {
  const bool truncates = (flags & O_TRUNC) != 0;
  const bool writable = (flags & O_ACCMODE) != O_RDONLY || truncates;
  if (writable) parts_->require_changeable({ino});
  if (is_virtual(ino)) {
    require_regular(attributes(ino));
    return virtual_handle(parts_->virtuals.node(ino));
  }
  const auto file = parts_->files.open(ino);
  require_regular(file->attributes());
  auto handle = stored_handle(store(), file, writable);
  if (writable) parts_->virtuals.let_go();
  if (truncates) handle->truncate(0);
  return handle;
}

std::shared_ptr<const FileView> Tree::view(Ino ino) {
  const auto file = parts_->files.open(ino);
  require_regular(file->attributes());
  if (auto content = file->content()) return content;
  return std::make_shared<const EmptyView>();
}

void Tree::sync_names() {
  store().index.sync();
}

void Tree::sync(const Progress& progress) {
  store().upkeep().sync(progress);
}

void Tree::prefer_base(Ino target, Ino base) {
  store().upkeep().packer().prefer_base(target, base);
}

DiskSpace Tree::space() {
  DiskSpace space = store().os().space(store().folder.path());
  space.available -= std::min(space.available, Core::reserve(space));
  return space;
}

Status Tree::status() {
  return store().status();
}

Store& Tree::store() {
  return parts_->store;
}

}  // namespace ckptfs
