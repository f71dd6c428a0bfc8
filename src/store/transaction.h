#pragma once

#include <map>

#include "store/index_view.h"

namespace ckptfs {

class Content;
class Contents;

// Changes to the index, which take effect together or not at all. It enforces no POSIX rules and
// announces nothing, so outside the store only the tree may use it. update(), add_entry() and
// remove_entry() throw EROFS rather than touch a frozen inode. For one thread.
class Transaction : public IndexView {
 public:
  // What share() gives for contents that the kernel is writing.
  using Copies = std::map<ContentId, std::shared_ptr<Content>>;

  Transaction(Db& db, Contents* contents, const Copies* copies = nullptr)
      : IndexView(db), contents_(contents), copies_(copies) {}

  // Returns the new inode's number. It is never frozen.
  Ino insert(const Inode& inode);
  // As insert(), and copies the extended attributes of `inode.ino`.
  Ino insert_copy(const Inode& inode);
  void update(const Inode& inode);
  void set_frozen(Ino ino, bool frozen);
  // Changes where a file's bytes come from, even if it is frozen, and stamps nothing. If the file
  // is open, OpenFile::reload() must follow the commit.
  void set_content(Ino ino, ContentId content);
  // These keep link counts, and stamp the folder's and the inode's times.
  void add_entry(Ino directory, std::string_view name, Ino ino, Time now);
  void remove_entry(Ino directory, std::string_view name, Ino ino, Time now);
  void set_xattr(Ino ino, std::string_view name, std::string_view value);
  // False if there was none.
  bool remove_xattr(Ino ino, std::string_view name);

  // With Retention::weights, new history is held until it is released, unless this says otherwise.
  void set_holds_history(bool holds) { holds_history_ = holds; }
  void release_history(uint64_t id);
  void note_overwritten(std::string_view path, Ino ino, Time now);
  // The path's older versions go to the trash with it.
  void note_deleted(std::string_view path, Ino ino, Time now);
  // Entry `id` is back at its path, so the path's older versions leave the trash.
  void note_restored(std::string_view path, uint64_t id);
  // A file's versions follow it to its new name, and a folder takes along all history below it.
  void note_renamed(std::string_view from, std::string_view to, bool is_directory);
  // Does nothing if the entry is held, or has gone to the trash since it was read: its time there
  // starts anew.
  void forget(const HistoryEntry& entry);
  void move_to_trash(const HistoryEntry& entry, Time now);

  // A content with the bytes that `id` has now, which a second inode may refer to. If `id` is being
  // written, the result counts as interrupted. It reads no file's data.
  ContentId share(ContentId id);
  ContentId add_remote_content(uint64_t size, Flaw flaw, ByteView reference);
  // Does nothing if the block has been collected, or has other bytes.
  void set_remote_block(uint64_t remote, const RemoteBlock& where);

  // These add to the feed, with a key and times that they choose.
  void record(FeedEntry entry, Time now);
  // `replaced` is what had the new name, or 0.
  void record_rename(FeedEntry entry, Ino moved, Ino replaced, Time now);
  // A writer begins on the file. `old_version` is the inode that keeps what it had, or 0.
  void record_new_version(Ino ino, Ino old_version, Time now);
  void record_revision(Ino ino, bool of_bytes, Time now);
  // Makes the inode stand for another node's version, which came from `remote`.
  void adopt(Ino ino, uint64_t remote, uint64_t key, Time saved, Time revised);
  void set_holder(uint64_t key, uint64_t remote);
  // Later entries come after `seen`, even if this machine's clock is behind it.
  void raise_feed_time(Time seen);
  void set_known_remote(const KnownRemote& remote);

 private:
  void count_link(Ino directory, Ino ino, int change, Time now);

  Time feed_time(Time now) const;

  Contents* contents_;
  const Copies* copies_;
  bool holds_history_ = true;
};

}  // namespace ckptfs
