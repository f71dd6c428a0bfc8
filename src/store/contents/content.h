#pragma once

#include <shared_mutex>

#include "store/contents/overlay.h"
#include "store/contents/packed_file.h"
#include "store/contents/remote_files.h"
#include "store/inode.h"

namespace ckptfs {

// Why a file is not whole. The numbers are part of the store format.
enum class Flaw : uint8_t {
  none = 0,
  interrupted = 1,  // a write failed, or a crash came before it was closed and durable
  unwritten = 2,    // parts of it were never written
  truncated = 3,    // its format says that more should follow
  writing = 4,      // it is being written now; never stored
};

// One version of a file's bytes. It starts staged and writable, may be sealed against further
// writes, and ends packed. Or it is remote, and stays so. Thread-safe; its lock may be taken inside
// an index transaction.
class Content final : public FileView {
 public:
  // The parts of the store that a content borrows.
  struct Services {
    const StoreFolder& folder;
    Index& index;
    BlockDecoder& decoder;
    BlockCache& cache;
    const std::unique_ptr<RemoteFiles>& remote_files;
    bool read_only;
  };
  struct Staged {
    Overlay overlay;
    Overlay durable;  // as of the last sync
    std::shared_ptr<Content> parent;
    bool sealed = false;
    bool open = false;  // changed since a writer last closed it
  };
  // The packed version beneath an edit, and the parts of it that still show.
  struct Untouched {
    ContentId id = 0;
    std::shared_ptr<const Manifest> manifest;  // null if there is none
    RangeSet ranges;
  };

  Content(const Services& services, ContentId id, Flaw flaw, Staged staged);
  Content(const Services& services, ContentId id, Flaw flaw, Manifest manifest);
  Content(const Services& services, ContentId id, uint64_t size, ByteView remote_reference);

  ContentId id() const { return id_; }
  uint64_t size() const override;
  uint64_t identity() const override;
  Slices read_slices(uint64_t offset, uint64_t size, ReadAhead* ahead) const override;
  std::shared_ptr<const formats::Layout> layout() const override;

  bool is_remote() const { return !remote_reference_.empty(); }
  // Null unless it is packed.
  std::shared_ptr<const Manifest> manifest() const;
  Flaw flaw() const;
  // The flaw that the file has if `layout` is its layout.
  Flaw flaw_given(const formats::Layout& layout) const;
  std::vector<Range> unwritten() const;
  Untouched untouched() const;
  // How many staged versions a read passes through.
  size_t staged_depth() const;
  // Counts changes.
  uint64_t generation() const;
  // Whether it has changed since a writer last closed it.
  bool is_open() const;
  bool is_durable() const;

  // These return false, and change nothing, once the content is sealed or packed.
  bool write(uint64_t offset, ByteView bytes);
  bool truncate(uint64_t size);
  // Shows `range` of `parent` too. False unless this is just the start of `parent`, up to there.
  bool inherit(const Content& parent, Range range);
  // Unless a later write makes up for it, the file counts as interrupted when it is closed.
  void note_failed_write(Range range);
  void close();

  // Ends its changes, in memory and in `db`, so that it can be shared.
  void seal(Db& db);
  // As seal(), but a writer at work stays so, and its close still decides whether the file is
  // whole. Returns whether there is one.
  bool seal_beneath_writer(Db& db);
  // Seals it unless it has changed since `generation`.
  bool seal_if_unchanged(uint64_t generation);
  // Writes its state to the index.
  void record(Db& db) const;
  // Syncs the staging file and records that; Index::sync() then completes the job. `is_fsync`
  // means that the writer vouches for what is there, although the file may stay open.
  void make_durable(bool is_fsync);
  Time made_durable_at() const { return durable_at_; }
  void become_packed(std::shared_ptr<const Manifest> manifest, Flaw flaw);

 private:
  std::shared_ptr<File> staging_file(bool create) const;
  std::shared_ptr<const FileView> remote_view() const;
  bool begin_change();

  const Services& services_;
  const ContentId id_;
  Bytes remote_reference_;  // never changes
  std::atomic<Time> durable_at_;

  // Locks are taken in the order in which they are declared, and a child's before its parent's.
  std::mutex durability_mutex_;

  mutable std::shared_mutex mutex_;
  std::shared_ptr<const Manifest> manifest_;
  Staged staged_;
  Flaw flaw_;
  uint64_t generation_ = 0;
  bool vouched_ = false;
  bool synced_;
  Range failed_write_;
  std::optional<Error> failed_sync_;

  mutable std::mutex lazy_mutex_;
  mutable std::shared_ptr<File> file_;
  mutable std::shared_ptr<const FileView> remote_view_;
  mutable std::shared_ptr<const formats::Layout> layout_;
  mutable uint64_t layout_generation_ = 0;
};

}  // namespace ckptfs
