#pragma once

#include "base/mutex.h"
#include "store/store.h"

namespace ckptfs {

class Content;
struct Core;
class Upkeep;

// What all handles of one stored file share: its present content, and a modification time that
// is not yet in the index. It retains its inode. Thread-safe; its lock is taken before the index's.
// It announces nothing, so outside the store only the tree may use it.
class OpenFile {
 public:
  // One handle's changes. What the first of them finds is the version to keep.
  struct Writer {
    bool has_written = false;
    bool has_failed = false;
  };

  OpenFile(Store& store, Ino ino);
  ~OpenFile();

  // Null while the file is empty.
  std::shared_ptr<const FileView> view();
  // A trainer that resumes reads the checkpoint that its next save is nearest to.
  void note_read();
  Inode attributes();
  // Applies `edit` to the inode's up-to-date attributes, and stores them.
  Inode edit(const std::function<void(Inode&)>& edit);
  // Returns whether the index has changed.
  bool write(Writer& writer, uint64_t offset, ByteView bytes);
  // Has the next flush() record the file as interrupted.
  void mark_interrupted();
  // Takes `range` of `from` for its own bytes at the same place, without copying them. That works
  // for a start of `from` that covers this file, and then for each next part. Returns how many
  // bytes it took, or 0 if they have to be copied.
  uint64_t share(Writer& writer, OpenFile& from, Range range);
  // Returns whether a writer was at work, whose close is yet to come.
  bool truncate(Writer& writer, uint64_t size);
  // Records the changes so far as closed, and returns whether there were any.
  bool flush();
  void sync();
  // Takes up the content that Transaction::set_content() has given the inode.
  void reload();
  FrozenFile freeze();

  std::atomic<int> writers = 0;  // handles that are open for writing

 private:
  enum class Start { empty, as_before };

  std::shared_ptr<Content> content();
  void pack_piled_edits();
  bool admit_and_write(Writer& writer, uint64_t offset, ByteView bytes);
  void load() REQUIRES(mutex_);
  bool starts_overwrite(Writer& writer, uint64_t from) REQUIRES(mutex_);
  void replace_content(Start start, bool keep_version) REQUIRES(mutex_);
  void switch_content(bool keep_version, const std::function<ContentId(Db&)>& make)
      REQUIRES(mutex_);
  template <typename Change>
  void apply(const Change& change) REQUIRES(mutex_);
  Inode current(const IndexView& index) const REQUIRES(mutex_);
  void record(const std::function<void(Inode&)>& edit) REQUIRES(mutex_);

  Core& core_;
  Upkeep& upkeep_;
  const Ino ino_;
  Mutex mutex_;
  bool loaded_ GUARDED_BY(mutex_) = false;
  uint64_t commits_ GUARDED_BY(mutex_) = 0;  // of new versions and contents
  std::shared_ptr<Content> content_ GUARDED_BY(mutex_);
  // The size of the finished version that the file still begins with; 0 once that is in history.
  uint64_t finished_size_ GUARDED_BY(mutex_) = 0;
  std::optional<Time> modified_ GUARDED_BY(mutex_);
  // What failed writes were meant to fill, and no later one has. The file's format may not show it.
  RangeSet failed_writes_ GUARDED_BY(mutex_);
};

}  // namespace ckptfs
