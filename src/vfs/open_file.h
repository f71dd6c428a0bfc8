#pragma once

#include "store/store.h"

namespace ckptfs {

// What all handles of one stored file share: its present content, and a modification time that
// is not yet in the index. It pins its inode. Thread-safe; its lock is taken before the index's.
class OpenFile {
 public:
  // One handle's changes. What the first of them finds is the version to keep.
  struct Writer {
    bool has_written = false;
  };

  OpenFile(Store& store, Ino ino);
  ~OpenFile();

  // Null while the file is empty.
  std::shared_ptr<Content> content();
  Inode attributes();
  // Applies `edit` to the inode's up-to-date attributes, and stores them.
  Inode edit(const std::function<void(Inode&)>& edit);

  void write(Writer& writer, uint64_t offset, ByteView bytes);
  // Takes `range` of `source` for its own bytes at the same place, without copying them. That works
  // for a start of `source` that covers this file, and then for each next part. Returns how many
  // bytes it took, or 0 if they have to be copied.
  uint64_t share(Writer& writer, Content& source, Range range);
  // Returns whether a writer was at work, whose close is yet to come.
  bool truncate(Writer& writer, uint64_t size);
  // Records the changes so far as closed.
  void flush();
  void sync();

 private:
  enum class Start { empty, as_before };

  void load();
  bool starts_overwrite(Writer& writer, uint64_t from);
  void replace_content(Start start, bool keep_version);
  void switch_content(bool keep_version, const std::function<ContentId(Db&)>& make);
  void admit_and_write(Writer& writer, uint64_t offset, ByteView bytes);
  void pack_edits();
  void apply(const std::function<bool(Content&)>& change);
  Inode current(Db& db) const;
  void record(const std::function<void(Inode&)>& edit);

  Store& store_;
  const Ino ino_;
  std::mutex mutex_;
  bool loaded_ = false;
  std::shared_ptr<Content> content_;
  // The size of the finished version that the file still begins with; 0 once that is in history.
  uint64_t finished_size_ = 0;
  std::optional<Time> modified_;
};

// Gives each inode at most one OpenFile. Thread-safe.
class OpenFiles {
 public:
  explicit OpenFiles(Store& store) : store_(store) {}

  std::shared_ptr<OpenFile> open(Ino ino);
  // Null unless it is open.
  std::shared_ptr<OpenFile> find(Ino ino);

 private:
  Store& store_;
  std::mutex mutex_;
  std::unordered_map<Ino, std::weak_ptr<OpenFile>> files_;
  size_t sweep_at_ = 0;
};

}  // namespace ckptfs
