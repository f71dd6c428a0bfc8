#pragma once

#include "store/index_view.h"
#include "vfs/changes.h"

namespace ckptfs {

class Transaction;

// A name in a folder.
struct NameAt {
  Ino directory = 0;
  std::string_view name;
};

// An inode of this mode that belongs to the user of this process.
Inode own_node(uint32_t mode);

// Changes of names that take effect together or not at all, by the POSIX rules and with the history
// that each leaves. Failures throw the errno that a plain folder would give. Tree::edit() makes
// one, and announces its changes after the commit. For one thread.
class TreeEdit : public IndexView {
 public:
  TreeEdit(Transaction& transaction, Time now);

  Time now() const { return now_; }
  const std::vector<Change>& changes() const { return changes_; }

  // A new inode like `node`. Times that are 0 become the present.
  Ino make(NameAt at, Inode node);
  // A new inode with the attributes of `original`, extended ones included, that shares its bytes.
  // A file that is being written is taken as far as it has come, and counts as interrupted.
  // Bytes that are only on a remote will be fetched, unless it `keeps_reference` to them.
  Ino copy(NameAt at, Inode original, bool keeps_reference = false);
  // The folder at `path` below `from`, made with its parents if it is missing. It follows no links.
  Ino make_folders(Ino from, std::string_view path);
  void link(NameAt at, Ino ino);
  // These two move it to the trash.
  void unlink(NameAt at);
  void remove_directory(NameAt at);
  // Like `rm -rf`. Without `uses_trash`, nothing of it can be restored.
  void remove_all(NameAt at, bool uses_trash);
  // Frees the name without using the trash, to give it to another file. With `keeps_version`, what
  // was there becomes an old version.
  void vacate(NameAt at, bool keeps_version);
  // `flags` are those of renameat2.
  void rename(NameAt from, NameAt to, unsigned flags);

  void set_mtime(Ino ino, Time mtime);
  // `flags` are those of setxattr.
  void set_xattr(Ino ino, std::string_view name, std::string_view value, int flags = 0);
  void remove_xattr(Ino ino, std::string_view name);
  void set_frozen(Ino ino, bool frozen);

  // History entry `id` is back at its path, so the path's older versions leave the trash.
  void note_restored(std::string_view path, uint64_t id);
  // What is removed from here on is no rotation, so its weights are not kept.
  void keep_no_weights();
  // Lets a held entry of the history expire.
  void release_history(uint64_t id);
  // Drops the trash and old versions at and below `path`.
  void forget_history(std::string_view path);

  // The rest is for keeping in step with remotes.
  // The changes from here on come from that remote, and are not sent back to it. 0 ends that.
  void act_for(uint64_t remote);
  // Gives a file back a name that its entry in the feed stands for already.
  void relink(NameAt at, Ino ino) { attach(at, ino); }
  void set_permissions(Ino ino, uint32_t permissions);
  // See Transaction for these.
  void set_content(Ino ino, ContentId content);
  ContentId add_remote_content(uint64_t size, Flaw flaw, ByteView reference);
  void adopt(Ino ino, uint64_t key, Time saved, Time revised);
  void set_holder(uint64_t key, uint64_t remote);
  void raise_feed_time(Time seen);
  void set_known_remote(const KnownRemote& remote);

 private:
  std::optional<Inode> occupant(NameAt at) const;
  Inode existing(NameAt at) const;
  std::string path_at(NameAt at) const;
  void require_removable(const Inode& inode, std::string_view name, bool as_directory) const;
  void require_outside(const Inode& moved, NameAt to) const;
  void attach(NameAt at, Ino ino);
  void put(NameAt at, Ino ino, uint32_t mode);
  FeedEntry entry_for(FeedEntry::Kind kind, NameAt at, uint32_t mode) const;
  void add_name(NameAt at, Ino ino);
  void remove_name(NameAt at, Ino ino);
  void move_to_trash(NameAt at, bool as_directory);
  void exchange(NameAt first, NameAt second);
  void update(Inode inode);

  Transaction& index_;
  const Time now_;
  uint64_t source_ = 0;
  std::vector<Change> changes_;
};

}  // namespace ckptfs
