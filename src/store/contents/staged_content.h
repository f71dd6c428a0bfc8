#pragma once

#include <atomic>

#include "base/mutex.h"
#include "store/core/folder.h"
#include "store/index/index.h"
#include "store/tables/content_table.h"

namespace ckptfs {

class Content;

// Thrown by an attempt to share a lent content, whose bytes cannot be made to hold still.
struct LentContentError : Error {
  explicit LentContentError(ContentId lent)
      : Error(EAGAIN, "the file is being written"), content(lent) {}
  ContentId content;
};

// The state of a content that is not packed yet: an Overlay, and the staging file that holds its
// written ranges. Bytes gain a checksum as they are made durable, and reads check it. Thread-safe.
// Its lock may be taken inside a transaction, and is never held while the parent is read, since
// that may mean a fetch.
class StagedContent final : public ByteSource, public std::enable_shared_from_this<StagedContent> {
 public:
  StagedContent(const StoreFolder& folder, Index& index, bool read_only, ContentId id,
                content_table::StagedRow row, std::shared_ptr<Content> parent);

  // Null unless it is an edit or a copy of another content.
  const std::shared_ptr<Content>& parent() const { return parent_; }
  Overlay overlay() const;
  // What truncate() has added to its length.
  RangeSet reserved() const;
  uint64_t size() const override;
  void read(uint64_t offset, MutableBytes out) const override;
  Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const;
  // Counts changes.
  uint64_t generation() const;
  // Whether it has changed since a writer last closed it.
  bool is_open() const;
  bool is_durable() const;
  Time made_durable_at() const { return durable_at_; }
  // Flaw::interrupted or Flaw::none. The other flaws are found in its bytes.
  Flaw known_flaw() const;
  bool has_shown_damage() const { return has_shown_damage_; }
  // Has the next read come from the disk.
  void forget_cached() const;

  // These return false, and change nothing, once it is sealed. So does a write over bytes that were
  // made durable while it was closed: after a crash, their checksums must still hold.
  bool write(uint64_t offset, ByteView bytes);
  bool truncate(uint64_t size);
  // Shows `range` of `parent` too. False unless this is just the start of `parent`, up to there.
  bool inherit(const Content& parent, Range range);
  // Has an empty one show all of `file` in place of a staging file, and seals it. The index never
  // learns of those bytes: unless it is packed while this object lives, it is an interrupted file.
  bool borrow(std::shared_ptr<File> file);
  // `lacks_bytes` says that a write failed and was not made up for.
  void close(bool lacks_bytes);

  // Sets disk space aside for a write, and for up to `most_ahead` bytes after it. Returns the range
  // that is known to have room, which is empty if it is sealed or the disk refuses.
  Range set_room_aside(Range range, uint64_t most_ahead);

  // A lent content's staging file is written by the kernel, so it is open and cannot be sealed, and
  // no checksum is checked. lend() returns that file, read-only, or null unless it is still empty.
  std::shared_ptr<const File> lend();
  bool is_lent() const;
  // Takes up what the kernel has done. `has_changed` says that bytes may differ where no range
  // does. Returns whether the index now wrongly calls it finished.
  bool note_writes(uint64_t file_size, RangeSet written, bool has_changed);
  // For writes that the kernel may have made without leaving a trace.
  void assume_changed();
  // A crash from here until the next change finds it finished.
  void vouch(bool lacks_bytes);
  // Lets a reader of the staging file see the zeros that truncate() has added. Says if it had to.
  bool extend_file();
  void end_loan(bool keeps_sums);
  // For a new, empty content: takes the bytes and holes that a lent one has now.
  void copy_lent(const StagedContent& lent);

  // These end its changes if the transaction commits, so that it can be shared or packed. Until
  // the transaction ends, writes are turned away as if it had.
  void seal(Db& db);
  // A writer at work stays so, and its close still decides whether the file is whole. Returns
  // whether there is one. Throws LentContentError if it is lent.
  bool seal_beneath_writer(Db& db);
  bool seal_if_unchanged(Db& db, uint64_t generation);
  // Writes its state to the index.
  void record(Db& db) const;
  // Syncs the staging file and records that; Index::sync() then completes the job. `is_fsync`
  // means that the writer vouches for what is there, although the file may stay open.
  void make_durable(bool is_fsync);
  // Copies all that shows of the parent into the staging file. `admit` hears of each piece first.
  void copy_parent(const std::function<void(uint64_t bytes)>& admit);

 private:
  // What the running transaction will do to it.
  enum class Sealing : uint8_t { none, beneath_writer, closing };

  struct CheckedChunk {
    uint64_t number = 0;
    std::shared_ptr<const Buffer> bytes;
  };

  std::shared_ptr<File> staging_file(bool create) const;
  // Of a lent file, it must not be kept: it would count as a writer.
  std::shared_ptr<File> file_to_write() const REQUIRES(mutex_);
  bool takes_sums_now(bool is_fsync) REQUIRES(mutex_);
  size_t read_some(uint64_t offset, MutableBytes out, ReadAhead* ahead) const;
  void read_written(Range range, MutableBytes out) const REQUIRES_SHARED(mutex_);
  void check_chunk(uint64_t chunk, MutableBytes out) const REQUIRES_SHARED(mutex_);
  std::shared_ptr<const Buffer> checked_chunk(uint64_t chunk) const REQUIRES_SHARED(mutex_);
  void drop_sums(Range range) REQUIRES(mutex_);
  void take_sums(const File& file, const Overlay& seen, const std::vector<uint64_t>& chunks);
  bool begin_change() REQUIRES(mutex_);
  void begin_sealing(Db& db, Sealing sealing) REQUIRES(mutex_);
  void sync_file(File& file);

  const StoreFolder& folder_;
  Index& index_;
  const bool read_only_;
  const ContentId id_;
  const std::shared_ptr<Content> parent_;
  std::atomic<Time> durable_at_;

  // Locks are taken in the order in which they are declared.
  Mutex durability_mutex_;  // lets one sync run at a time
  mutable SharedMutex mutex_;
  Overlay overlay_ GUARDED_BY(mutex_);
  Overlay durable_ GUARDED_BY(mutex_);  // as of the last sync
  StagingSums sums_ GUARDED_BY(mutex_);
  RangeSet reserved_ GUARDED_BY(mutex_);
  Range room_ GUARDED_BY(mutex_);        // see set_room_aside()
  RangeSet changed_ GUARDED_BY(mutex_);  // since make_durable() last looked
  RangeSet settled_ GUARDED_BY(mutex_);  // never written over; see write()
  bool sealed_ GUARDED_BY(mutex_);
  Sealing sealing_ GUARDED_BY(mutex_) = Sealing::none;
  bool open_ GUARDED_BY(mutex_);
  bool vouched_ GUARDED_BY(mutex_) = false;
  bool borrowed_ GUARDED_BY(mutex_) = false;
  bool lent_ GUARDED_BY(mutex_) = false;
  uint64_t summed_size_ GUARDED_BY(mutex_) = 0;  // while lent
  bool synced_ GUARDED_BY(mutex_);
  Flaw flaw_ GUARDED_BY(mutex_);
  uint64_t generation_ GUARDED_BY(mutex_) = 0;
  std::optional<Error> failed_sync_ GUARDED_BY(mutex_);
  mutable std::atomic<bool> has_shown_damage_ = false;
  mutable Guarded<CheckedChunk> last_checked_;   // for small reads, such as those of a header
  mutable Guarded<std::shared_ptr<File>> file_;  // opened on first use
};

}  // namespace ckptfs
