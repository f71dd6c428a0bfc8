#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "store/store.h"
#include "vfs/tree_edit.h"
#include "vfs/virtual_node.h"

namespace ckptfs {

class VirtualInodes;

struct AttributeChange {
  std::optional<uint32_t> mode;
  std::optional<uint32_t> uid;
  std::optional<uint32_t> gid;
  std::optional<uint64_t> size;
  std::optional<Time> atime;
  std::optional<Time> mtime;
};

// An open file. Thread-safe. Destroying it is the last close. It must not outlive its tree.
class Handle {
 public:
  virtual ~Handle() = default;

  // Returns fewer bytes than asked for only at the end of the file.
  virtual Slices read(uint64_t offset, uint64_t size) = 0;
  // Writes at `offset`, whatever flags the file was opened with: the kernel places appends.
  // It may call `acknowledge` early, once the bytes have room; a failure after that is reported by
  // the next write(), and by flush() and sync().
  virtual void write(uint64_t offset, ByteView bytes, const std::function<void()>& acknowledge) = 0;
  void write(uint64_t offset, ByteView bytes) { write(offset, bytes, {}); }
  // As copy_file_range(): returns how many bytes were copied, which may be fewer than `size`, and
  // is 0 only at the source's end. A whole file is shared, not copied, even if it comes in parts.
  virtual uint64_t copy_from(Handle& source, uint64_t from, uint64_t to, uint64_t size);
  virtual void truncate(uint64_t size) = 0;
  // Gives an empty file all the bytes of `source` without staging them. They are lost unless the
  // file is packed while the result is held, and `source` must not change until then.
  virtual std::shared_ptr<const FileView> borrow(const std::shared_ptr<File>& source) = 0;
  // For a copy of a file that was interrupted: the next flush() records this one as such too.
  virtual void mark_interrupted() {}
  // For each close(): what was written now survives the death of this process.
  virtual void flush() = 0;
  // For fsync(): what was written, and the file's names, now survive power loss.
  virtual void sync() = 0;
  // Call it once, on a handle that the kernel is about to get. If the kernel is to read and write a
  // staging file for it, this gives that file's descriptor, which is good until the next call on
  // the handle; else -1. That is so if the file is lent already, and may be with `wants_loan`.
  virtual int attach_to_kernel(int /*flags*/, bool /*wants_loan*/) { return -1; }
};

// A store as a POSIX file tree, with no mount needed. Every change of a name or a file passes
// through it, and is announced on changes(). Thread-safe. Failures throw Error with the
// errno that a plain folder would give. It checks no permissions: the kernel does.
class Tree {
 public:
  // Opens the store, as its only owner, and recovers from any crash. Throws EBUSY when another
  // process owns it, and ENOENT when there is none and `options.create` is off.
  // Without `open_hidden`, folders have no .params, .views or .history.
  Tree(const std::string& store_path, const StoreOptions& options,
       OpenHiddenDirectory open_hidden = nullptr);
  // Makes closed files durable, but leaves their packing to the next owner.
  ~Tree();

  Store& store() { return store_; }
  ChangeFeed& changes() { return changes_; }

  // `name` may be "..".
  std::optional<Inode> lookup(Ino directory, std::string_view name);
  // `path` starts at the root, and "" is the root. Symbolic links are not followed.
  std::optional<Inode> resolve(std::string_view path);
  Inode attributes(Ino ino);
  // Without "." and "..", and without hidden folders such as .params.
  std::vector<DirectoryEntry> list(Ino directory);
  // The same as programs see it: without the folders of vfs/unlisted.h. A .history with kept
  // weights also has the deleted names that any other .history shows.
  std::vector<DirectoryEntry> list_for_programs(Ino directory);
  Ino parent_of(Ino directory);

  // While an inode is retained or open, it outlives its last name. lookup_and_retain() and
  // retain() each add one reference, as the kernel counts lookups.
  std::optional<Inode> lookup_and_retain(Ino directory, std::string_view name);
  void retain(Ino ino);
  void release(Ino ino, uint64_t references);

  // Makes several changes as one. `change` may be run again, as for Store::write(), and must read
  // no file's bytes, since every other change waits for it.
  void edit(const std::function<void(TreeEdit&)>& change);

  // Makes a file, folder, symbolic link or special file.
  Inode make(Ino directory, std::string_view name, const Inode& node);
  Inode link(Ino ino, Ino directory, std::string_view name);
  void unlink(Ino directory, std::string_view name);
  // Kept weights do not count as being in the folder, and go to the trash with it.
  void remove_directory(Ino directory, std::string_view name);
  // `flags` are those of renameat2.
  void rename(Ino from_directory, std::string_view from_name, Ino to_directory,
              std::string_view to_name, unsigned flags);
  Inode change(Ino ino, const AttributeChange& change);

  std::optional<std::string> xattr(Ino ino, std::string_view name);
  std::vector<std::string> xattr_names(Ino ino);
  // `flags` are those of setxattr.
  void set_xattr(Ino ino, std::string_view name, std::string_view value, int flags);
  void remove_xattr(Ino ino, std::string_view name);

  // Heeds the access mode and O_TRUNC.
  std::unique_ptr<Handle> open(Ino ino, int flags);
  // The present bytes of a regular file that is stored or in .history.
  std::shared_ptr<const FileView> view(Ino ino);

  // Virtual inodes (.params and all below it) are read-only and come and go with other files, so
  // their names and attributes must not be cached. One number always stands for the same bytes.
  static bool is_virtual(Ino ino) { return (ino >> 62) != 0; }

  // For fsync() on a folder: every change of names so far now survives power loss.
  void sync_names() { store_.sync_names(); }
  // Returns once every closed file is packed and durable, or throws what prevents it.
  void sync(const Progress& progress = {}) { store_.sync(progress); }
  // The same for the files at or below `top` alone.
  void pack(Ino top, const Progress& progress);
  uint64_t prefetch_reach() const { return store_.prefetch_reach(); }
  Status status() { return store_.status(); }

 private:
  std::optional<Inode> lookup(Ino directory, std::string_view name, bool retain);
  void require_changeable(std::initializer_list<Ino> inodes);

  ChangeFeed changes_;  // first, since the store's threads announce too
  Store store_;
  const std::unique_ptr<VirtualInodes> virtuals_;
};

}  // namespace ckptfs
